#include "actors/worker.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <random>

#include "actors/job.h"
#include "actors/rank.h"
#include "parts.h"
#include "runtime/json.h"
#include "runtime/process/launcher.h"
#include "scheduler/topology/cuda.h"
#include "study/kinds/command/invocation.h"
#include "study/kinds/command/port.h"
#include "study/kinds/python_kind.h"
#include "trainers/trial_host.h"

namespace corral::python {
namespace {

namespace nb = nanobind;
using namespace detail;

template <class T>
nb::object borrowed(T& object) {
  return nb::cast(&object, nb::rv_policy::reference);
}

/// A memoryview of `bytes`. It is valid only during the Python call that it is passed to.
nb::object view_of(std::span<const std::byte> bytes) {
  // A checkpoint that is read is mapped copy-on-write, and PyTorch takes only writable buffers.
  char* const first = const_cast<char*>(reinterpret_cast<const char*>(bytes.data()));
  return nb::steal(PyMemoryView_FromMemory(first, std::ssize(bytes), PyBUF_WRITE));
}

Scope scope_of(bool per_rank) { return per_rank ? Scope::per_rank : Scope::shared; }

/// Calls `report` without the GIL. Returns false if the trainable must unwind.
template <class Report>
bool goes_on(const Report& report) {
  const nb::gil_scoped_release without_gil;
  try {
    report();
    return true;
  } catch (const Unwind&) {
    return false;
  }
}

/// The rank's whole environment, including the variables that torchrun would set. Every rank must
/// call it.
Environment environment_of(Trial& trial) {
  static std::optional<PortClaim> claim;  // Keeps the port until the process ends.
  const Attempt& attempt = Attempt::of(trial);
  const int port = agree_on_port(attempt.collective(), claim);
  const AttemptSpec& spec = attempt.spec();
  const TrialValues values{.config = trial.config(),
                           .trial = spec.trial,
                           .folder = trial.folder(),
                           .seed = spec.seed,
                           .port = port};
  return command_environment({.values = values, .attempt = spec.attempt}, trial.rank(),
                             trial.world_size(), current_environment());
}

void bind_checkpoint(nb::module_& module) {
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def(
          "put",
          [](Checkpoint& self, const std::string& path, bool per_rank, std::size_t size_bytes,
             const std::function<void(nb::object)>& fill, std::function<void()> snapshot,
             std::size_t gpu_bytes) {
            const auto fill_view = [fill](std::span<std::byte> bytes) {
              const nb::gil_scoped_acquire python;
              fill(view_of(bytes));
            };
            RawCheckpoint::put(self, path, scope_of(per_rank),
                               {size_bytes, fill_view, std::move(snapshot), gpu_bytes});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("get",
           [](const Checkpoint& self, const std::string& path) {
             return view_of(RawCheckpoint::get(self, path).span());
           })
      .def("put_folder", [](Checkpoint& self, const std::string& name,
                            const std::filesystem::path& folder) { self.put_folder(name, folder); })
      .def("get_folder", &Checkpoint::get_folder)
      .def("of_all_ranks", RawCheckpoint::of_all_ranks)
      .def("contains", &Checkpoint::contains);
}

void bind_trial(nb::module_& module) {
  using Hook = std::function<void(nb::object)>;
  const auto on_checkpoint = [](const Hook& hook) {
    return [hook](auto& checkpoint) {
      const nb::gil_scoped_acquire python;
      hook(borrowed(checkpoint));
    };
  };
  nb::class_<Trial>(module, "Trial")
      .def_prop_ro("id", &Trial::id)
      .def_prop_ro("config", [](const Trial& self) { return to_json(self.config().entries()); })
      .def_prop_ro("metric", [](Trial& self) { return Attempt::of(self).spec().metric; })
      .def_prop_ro("rank", &Trial::rank)
      .def_prop_ro("world_size", &Trial::world_size)
      .def_prop_ro("device", &Trial::device)
      .def_prop_ro("iteration", &Trial::iteration)
      .def_prop_ro("seed", &Trial::seed)
      .def_prop_ro("folder", &Trial::folder)
      .def_prop_ro(
          "threads",
          [](const Trial& self) { return current_rank().placement.ranks.at(self.rank()).threads; })
      .def_prop_ro("barriers",
                   [](Trial& self) { return Attempt::of(self).collective().barriers(); })
      .def("environment", environment_of)
      .def("refuse_shared_gpus", refuse_shared_gpus)
      .def("note_out_of_memory",
           [](Trial& self) {
             Attempt::of(self).services().failure_kind = Failure::Kind::out_of_memory;
           })
      .def("govern",
           [](Trial& self, const std::function<void(double)>& cap,
              const std::function<std::pair<std::uint64_t, std::uint64_t>()>& use,
              const std::function<std::uint64_t()>& free_bytes) {
             Attempt::of(self).govern({cap,
                                       [use] {
                                         const auto [reserved_bytes, peak_bytes] = use();
                                         return AllocatorUse{reserved_bytes, peak_bytes};
                                       },
                                       free_bytes});
           })
      .def("new_shared_path",
           [](Trial& self) {
             std::uint64_t token = (std::uint64_t{std::random_device()()} << 32U) | ::getpid();
             Attempt::of(self).collective().broadcast(std::as_writable_bytes(std::span(&token, 1)));
             return current_rank().folder / ("file-" + std::to_string(token));
           })
      .def(
          "warn", [](Trial& self, std::string text) { Attempt::of(self).warn(std::move(text)); },
          nb::call_guard<nb::gil_scoped_release>())
      .def("mean", &Trial::mean, nb::call_guard<nb::gil_scoped_release>())
      .def("stop_requested", &Trial::stop_requested, nb::call_guard<nb::gil_scoped_release>())
      .def("track", [=](Trial& self, const Hook& save,
                        const Hook& load) { self.track(on_checkpoint(save), on_checkpoint(load)); })
      .def("report",
           [](Trial& self, const Metrics& metrics, bool last) {
             return goes_on([&] { Attempt::of(self).report(metrics, last); });
           })
      .def(
          "close",
          [](Trial& self, const std::optional<Metrics>& metrics) {
            goes_on([&] { Attempt::of(self).close(metrics); });
          },
          nb::arg("metrics").none());
}

/// As `serve_ranks`, for trials. `train` returns the text of its failure, if any.
void serve(const std::function<std::optional<std::string>(nb::object)>& train,
           const std::function<bool()>& finish, const std::string& load_error,
           const std::string& fork_hazard) {
  const TrainFunction entry = [&](Trial& trial) {
    const auto settle = [&] {
      const nb::gil_scoped_release without_gil;
      Attempt::of(trial).settle();
    };
    std::optional<std::string> failure;
    try {
      failure = train(borrowed(trial));
    } catch (...) {
      settle();
      throw;
    }
    settle();
    if (failure) throw Error(*failure);
  };
  const Trainables trainables{{{kPythonTrainable, entry}}, load_error};
  serve_ranks({{std::string(TableOf<TrialHost>::kName), make_actor_type<TrialHost>(&trainables)}},
              finish, fork_hazard);
}

}  // namespace

void serve_ranks(const ActorTypes& types, const std::function<bool()>& finish,
                 const std::string& fork_hazard) {
  const pid_t loaded_in = ::getpid();
  const auto around_rank = [&](const std::function<int()>& rank) {
    if (::getpid() != loaded_in) {
      // The launcher had one thread, so both halves of Python's fork protocol can run here.
      PyOS_BeforeFork();
      PyOS_AfterFork_Child();
    }
    const int status = rank();
    if (finish()) {
      nb::set_leak_warnings(false);  // The calling Python frames still hold their objects.
      Py_FinalizeEx();
    }
    return status;
  };
  enter_if_worker(types, {around_rank, fork_hazard});
  throw InvalidInput("this module is for corral to start; use corral.run() or the corral command");
}

void bind_worker(nb::module_& module) {
  bind_checkpoint(module);
  bind_trial(module);
  module.def("serve", serve);
  module.def("in_batch_job", [] { return current_job().has_value(); });
  module.def("outlive_warnings", outlive_warnings);
  module.def("fork_hazard", [] {
    if (cuda_is_initialised()) return "initialised CUDA";
    return has_second_thread() ? "started a thread" : "";
  });
}

}  // namespace corral::python
