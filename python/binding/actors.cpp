// The untyped actor core, on which corral._actors builds Ray's API.

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <set>

#include "actors/rank.h"
#include "actors/untyped.h"
#include "parts.h"
#include "study/kinds/command/port.h"

namespace corral::python {
namespace {

namespace nb = nanobind;
using namespace detail;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

constexpr const char* kPythonActor = "PythonActor";

/// A hold on a group, a buffer or a promise.
struct AnyRef {
  Ref ref;
};

struct AnyCall {
  Call call;
};

struct AnyGroup : GroupHold {
  explicit AnyGroup(const AnyRef& group) : GroupHold(group.ref) {}
};

/// A cluster that can be shut down while Python still refers to it.
class OpenCluster {
 public:
  explicit OpenCluster(const Cluster& cluster)
      : cluster_(cluster), endpoint_(shared_endpoint_of(cluster)) {}

  Cluster get() const {
    if (!cluster_) throw Error("corral.shutdown() has been called");
    return *cluster_;
  }

  Endpoint& endpoint() const { return *endpoint_; }

  void close() {
    std::optional<Cluster> closing = std::exchange(cluster_, std::nullopt);
    const nb::gil_scoped_release without_gil;
    closing.reset();
  }

  /// For a forked child, which lacks the threads that a shutdown would wait for.
  void leak() const {
    static const auto* const kept = new OpenCluster(*this);
    std::ignore = kept;
  }

 private:
  std::optional<Cluster> cluster_;
  std::shared_ptr<Endpoint> endpoint_;
};

/// A call keeps only views of its names. The GIL guards the set.
std::string_view interned(std::string_view name) {
  static auto& names = *new std::set<std::string, std::less<>>();
  const auto found = names.find(name);
  return found == names.end() ? *names.emplace(name).first : *found;
}

/// The bytes of a Python object that has the buffer protocol.
class BorrowedBytes {
 public:
  explicit BorrowedBytes(nb::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE) != 0) throw nb::python_error();
  }
  BorrowedBytes(const BorrowedBytes&) = delete;
  BorrowedBytes& operator=(const BorrowedBytes&) = delete;
  ~BorrowedBytes() { PyBuffer_Release(&view_); }

  std::span<const std::byte> span() const {
    return {static_cast<const std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

/// A payload is a header, a pickle, the buffers that the pickle leaves out, and its references.
Payload pack_parts(const OpenCluster& cluster, std::string_view header, const nb::bytes& pickle,
                   const nb::list& buffers, const std::vector<AnyRef>& refs) {
  const std::span pickled(static_cast<const std::byte*>(pickle.data()), pickle.size());
  std::vector<std::unique_ptr<BorrowedBytes>> borrowed;
  for (const nb::handle buffer : buffers)
    borrowed.push_back(std::make_unique<BorrowedBytes>(buffer));
  std::optional<nb::gil_scoped_release> without_gil;
  if (!borrowed.empty() || pickled.size() > Payload::kMostInlineBytes / 2) without_gil.emplace();
  return pack(cluster.endpoint(), [&](Writer& writer) {
    writer.begin_array(4);
    writer.text(header);
    writer.blob(pickled);
    writer.begin_array(borrowed.size());
    for (const auto& bytes : borrowed) writer.blob(bytes->span());
    writer.begin_array(refs.size());
    for (const AnyRef& held : refs) writer.write(held.ref);
  });
}

/// The bytes stay valid while Python refers to them. Writing to them changes only this mapping.
nb::object array_of(SharedBytes bytes) {
  auto* kept = new SharedBytes(std::move(bytes));
  const nb::capsule owner(kept,
                          [](void* held) noexcept { delete static_cast<SharedBytes*>(held); });
  return nb::ndarray<nb::memview, std::uint8_t, nb::ndim<1>>(const_cast<std::byte*>(kept->data()),
                                                             {kept->size()}, owner)
      .cast();
}

nb::tuple parts_in(const Reader& parts) {
  nb::list buffers;
  for (std::size_t i = 0; i < parts[2].size(); ++i)
    buffers.append(array_of(parts[2][i].shared_blob()));
  nb::list refs;
  for (std::size_t i = 0; i < parts[3].size(); ++i) refs.append(AnyRef{parts[3][i].read<Ref>()});
  const std::span<const std::byte> pickled = parts[1].blob();
  return nb::make_tuple(parts[0].text(), nb::bytes(pickled.data(), pickled.size()), buffers, refs);
}

void bind_payload(nb::module_& module) {
  nb::class_<AnyRef>(module, "Ref")
      .def_prop_ro("id", [](const AnyRef& self) { return self.ref->id(); })
      .def("submit",
           [](const AnyRef& self, int rank, std::string_view actor, std::string_view method,
              const Payload& arguments) {
             return AnyCall{
                 submit_unbounded(self.ref, rank, interned(actor), interned(method), arguments)};
           })
      .def(
          "kill", [](const AnyRef& self) { AnyGroup(self).kill(); }, WithoutGil())
      .def("end", [](const AnyRef& self,
                     const std::string& cause) { begin_end(AnyGroup(self), cause, kGrace); })
      .def(
          "restart",
          [](const AnyRef& self, const std::string& cause) { restart_group(self.ref, cause); },
          WithoutGil())
      .def(
          "lives",
          [](const AnyRef& self) {
            return status_of(AnyGroup(self)).phase < GroupStatus::Phase::ending;
          },
          WithoutGil())
      .def("fulfil", [](const AnyRef& self, const Payload& value) { fulfil(self.ref, value); })
      .def("awaited", [](const AnyRef& self) { return AnyCall{await(self.ref)}; });

  nb::class_<Payload>(module, "Payload")
      .def("__init__",
           [](Payload* self, const nb::bytes& bytes, const std::vector<AnyRef>& refs) {
             new (self) Payload{{bytes.c_str(), bytes.size()}};
             for (const AnyRef& held : refs) self->refs.push_back(held.ref);
           })
      .def("contents",
           [](const Payload& self) {
             std::vector<AnyRef> refs;
             for (const auto& ref : self.refs)
               refs.push_back({std::static_pointer_cast<Reference>(ref)});
             return nb::make_tuple(nb::bytes(self.bytes.data(), self.bytes.size()), refs);
           })
      .def("header", [](const Payload& self) { return std::string(unpack(self).root()[0].text()); })
      .def("unpack", [](const Payload& self) { return parts_in(unpack(self).root()); });
}

void bind_calls(nb::module_& module) {
  nb::class_<AnyCall>(module, "Call")
      .def_prop_ro("id", [](const AnyCall& self) { return id_of(self.call); })
      .def("done", [](const AnyCall& self) { return is_done(self.call); })
      .def("result", [](const AnyCall& self) { return result_of(self.call, Duration()); })
      .def("why_waiting", [](const AnyCall& self) { return why_waiting(self.call); })
      .def("cancel", [](const AnyCall& self) { cancel(self.call); })
      .def("follow_up",
           [](const AnyCall& self, const Payload& arguments) { follow_up(self.call, arguments); })
      .def("watch", [](const AnyCall& self) { watch(self.call); })
      .def("settle", [](const AnyCall& self, const Payload& result) { settle(self.call, result); });

  module.def("wait", [](const nb::list& given, std::size_t count, double seconds) {
    std::vector<Call> calls;
    for (const nb::handle each : given) calls.push_back(nb::cast<const AnyCall&>(each).call);
    const nb::gil_scoped_release without_gil;
    return wait_for(calls, count, Duration(seconds));
  });

  nb::class_<ReceivedCall>(module, "ReceivedCall")
      .def_ro("caller", &ReceivedCall::caller)
      .def_ro("id", &ReceivedCall::id)
      .def_ro("arguments", &ReceivedCall::arguments)
      .def("answer", [](ReceivedCall& self, const Payload& result) {
        self.responder->succeed(result);
        self.arguments = {};
      });
  module.def("next_call", next_call, WithoutGil());
  module.def(
      "next_calls",
      [](std::size_t most, double seconds) { return next_calls(most, Duration(seconds)); },
      WithoutGil());
}

/// `gpus`, `cpus` and `memory_bytes` are for the whole group. `env` is set before Python starts.
AnyRef spawn(const OpenCluster& cluster, const Payload& arguments, std::string signature,
             Command command, Environment env, const std::string& name, int max_restarts, int ranks,
             double gpus, int cpus, std::uint64_t memory_bytes) {
  const bool is_share = gpus > 0 && gpus < 1;
  const GroupOptions options{.resources = {.gpus = is_share ? 1 : static_cast<int>(gpus),
                                           .ranks = ranks,
                                           .cpus = cpus,
                                           .memory_bytes = memory_bytes,
                                           .gpu_share = is_share ? gpus : 1},
                             .program = {std::move(command), env},
                             .env = std::move(env),
                             .name = name,
                             .max_restarts = max_restarts,
                             .arguments = arguments};
  const Cluster open = cluster.get();
  const nb::gil_scoped_release without_gil;
  return {start_group(open, options, kPythonActor, std::move(signature))};
}

void bind_cluster(nb::module_& module) {
  nb::class_<OpenCluster>(module, "Cluster")
      .def_static(
          "start",
          [](ClusterOptions node, std::optional<int> gpus, std::optional<int> cpus,
             std::optional<std::uint64_t> store_bytes, const std::string& name) {
            node.store_bytes = store_bytes;
            const Cluster cluster = cluster_with(node, gpus, cpus);
            announce(cluster, {.name = name});
            return OpenCluster(cluster);
          },
          nb::arg("node"), nb::arg("gpus").none(), nb::arg("cpus").none(),
          nb::arg("store_bytes").none(), nb::arg("name"), WithoutGil())
      .def_static("of_rank",
                  [] {
                    return is_rank() ? std::optional(OpenCluster(current_rank().cluster))
                                     : std::nullopt;
                  })
      .def("capacity",
           [](const OpenCluster& self) {
             if (is_rank()) {
               const HelperResources reserved = current_rank().helpers.value_or(HelperResources());
               return nb::make_tuple(reserved.cpus, reserved.gpus);
             }
             const Topology node = nodes_of(self.get()).at(0);
             return nb::make_tuple(node.cpu_capacity.value_or(1), node.gpus.size());
           })
      .def("folder", [](const OpenCluster& self) { return folder_of(self.get()); })
      .def("close", &OpenCluster::close)
      .def("leak", &OpenCluster::leak)
      .def("pack", pack_parts)
      .def("spawn", spawn, nb::arg("arguments"), nb::arg("signature"), nb::arg("command"),
           nb::arg("env"), nb::arg("name"), nb::arg("max_restarts"), nb::arg("ranks"),
           nb::arg("gpus"), nb::arg("cpus"), nb::arg("memory_bytes"))
      .def("find",
           [](const OpenCluster& self, const std::string& name) {
             const FoundGroup found = find_group(self.endpoint(), name);
             return nb::make_tuple(AnyRef{found.group}, found.signature);
           })
      .def("open_call", [](const OpenCluster& self) { return AnyCall{open_call(self.endpoint())}; })
      .def(
          "promise", [](const OpenCluster& self) { return AnyRef{make_promise(self.endpoint())}; },
          WithoutGil())
      .def("take_finished", [](const OpenCluster& self, bool waits) {
        std::optional<nb::gil_scoped_release> without_gil;
        if (waits) without_gil.emplace();
        return take_finished(self.endpoint(), waits);
      });
}

void bind_rank(nb::module_& module) {
  module.def("environment", current_environment);
  module.def("told_to_quit", told_to_quit);
  module.def("own_group", [] { return AnyRef{own_group()}; }, WithoutGil());
  module.def("end_helpers", end_helpers);
  module.def("own_place", [] {
    const RankContext& own = current_rank();
    return nb::make_tuple(own.rank, own.placement.ranks.size(),
                          own.placement.ranks.at(own.rank).threads, numbers_of(own.placement.gpus));
  });
  module.def(
      "agree_on_port",
      [] {
        static std::optional<PortClaim> claim;  // Keeps the port until the process ends.
        const RankContext& own = current_rank();
        static HostCollective ranks(own.arena, own.rank,
                                    static_cast<int>(own.placement.ranks.size()));
        return agree_on_port(ranks, claim);
      },
      WithoutGil());

  // `live` builds the actor and serves its calls. It returns the text of a failure to build it.
  module.def("serve_actors", [](const std::function<std::optional<std::string>(nb::tuple)>& live,
                                const std::function<bool()>& finish) {
    const auto create = [&](const Reader& arguments) -> std::shared_ptr<void> {
      if (const auto failure = live(parts_in(arguments))) throw Error(*failure);
      return nullptr;
    };
    serve_ranks({{kPythonActor, {.create = create}}}, finish, "");
  });
}

}  // namespace

void bind_actors(nb::module_& module) {
  bind_payload(module);
  bind_calls(module);
  bind_cluster(module);
  bind_rank(module);
}

}  // namespace corral::python
