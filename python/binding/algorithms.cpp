// Searchers and policies that are written in Python. corral._algorithms has the other half.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "parts.h"
#include "runtime/json.h"
#include "study/spec/space_settings.h"

namespace corral::python {
namespace {

namespace nb = nanobind;
using namespace detail;

/// Calls Python with the GIL, and throws what it raises as a `Failure`, with the traceback.
template <class Failure, class Call>
auto calling_python(const Call& call) {
  const nb::gil_scoped_acquire with_gil;
  try {
    return call();
  } catch (const nb::python_error& error) {
    const nb::object describe = nb::module_::import_("corral._loading").attr("describe");
    throw Failure(nb::cast<std::string>(describe(error.value())));
  }
}

/// A reference that may be copied and dropped without the GIL.
using Held = std::shared_ptr<nb::object>;

Held hold(nb::object object) {
  return {new nb::object(std::move(object)), [](const nb::object* held) {
            const nb::gil_scoped_acquire with_gil;
            delete held;
          }};
}

Config config_from(const std::string& text) {
  return read_config(Setting::parse(text, "a config"));
}

/// A donor and a config.
using CloneFields = std::optional<std::pair<int, std::string>>;

std::optional<Clone> clone_from(const CloneFields& fields) {
  if (!fields) return std::nullopt;
  return Clone{fields->first, config_from(fields->second)};
}

/// A policy's view of the trials, which Python may keep for longer than it is valid.
struct BorrowedTrials {
  const Trials* trials;

  const Trials& get() const {
    if (trials == nullptr) throw Error("trials may be used only during the call that was given it");
    return *trials;
  }
};

/// Lends the view to Python for as long as it lives.
class Loan {
 public:
  explicit Loan(const Trials& trials) : object_(nb::cast(BorrowedTrials{&trials})) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() { nb::inst_ptr<BorrowedTrials>(object_)->trials = nullptr; }

  const nb::object& object() const { return object_; }

 private:
  nb::object object_;
};

class PythonSearcher final : public Searcher {
 public:
  explicit PythonSearcher(nb::object adapter) : adapter_(hold(std::move(adapter))) {}

  std::optional<Config> ask(int trial) override {
    const auto text = calling_python<Error>(
        [&] { return nb::cast<std::optional<std::string>>(adapter_->attr("ask")(trial)); });
    return text ? std::optional(config_from(*text)) : std::nullopt;
  }

  void tell(const Observation& seen) override {
    calling_python<Error>([&] {
      adapter_->attr("tell")(seen.trial, to_json(seen.config.entries()),
                             std::string(to_string(seen.state)), seen.cost, seen.step, seen.metrics,
                             seen.secondary_costs, seen.violations);
    });
  }

 private:
  Held adapter_;
};

class PythonPolicy final : public Policy {
 public:
  explicit PythonPolicy(const nb::object& adapter)
      : adapter_(hold(adapter)),
        uses_checkpoints_(nb::cast<bool>(adapter.attr("uses_checkpoints"))) {}

  void observe(const Report& report) override {
    calling_python<Error>([&] { adapter_->attr("observe")(fields_of(report)); });
  }

  Ruling judge(const Report& report, const Trials& trials) override {
    const auto [next, save, clone] = calling_python<Error>([&] {
      return nb::cast<std::tuple<int, bool, CloneFields>>(
          adapter_->attr("judge")(fields_of(report), Loan(trials).object()));
    });
    return {static_cast<Ruling::Next>(next), save, clone_from(clone)};
  }

  std::vector<Wakeup> wake(const Trials& trials) override {
    std::vector<Wakeup> woken;
    for (const auto& [trial, clone] : calling_python<Error>([&] {
           return nb::cast<std::vector<std::pair<int, CloneFields>>>(
               adapter_->attr("wake")(Loan(trials).object()));
         }))
      woken.push_back({trial, clone_from(clone)});
    return woken;
  }

  bool uses_checkpoints() const override { return uses_checkpoints_; }

 private:
  static nb::tuple fields_of(const Report& report) {
    return nb::make_tuple(report.trial, report.iteration, report.step, report.previous_step,
                          report.cost, report.repeated, to_json(report.config.entries()),
                          report.metrics);
  }

  Held adapter_;
  bool uses_checkpoints_;
};

/// Each parameter as a study file has it, under its dotted name.
Value flat_settings_of(const Space& space) {
  Value::Map flat;
  for (const auto& [name, parameter] : space)
    flat[name] = object_in(settings_of(Space{{"it", parameter}})).get<Value>("it");
  return flat;
}

/// `adapt` names the function of corral._algorithms that sets the user's class or object up.
template <class Made>
auto factory_for(const char* adapt, const Held& given) {
  return [adapt, given](const AlgorithmContext& context) {
    return calling_python<InvalidInput>([&] {
      return std::make_unique<Made>(
          nb::module_::import_("corral._algorithms")
              .attr(adapt)(*given, to_json(flat_settings_of(context.space)), context.seed,
                           to_json(context.options.entries())));
    });
  };
}

void add(Algorithms& algorithms, const std::string& name, nb::object given) {
  const Held held = hold(std::move(given));
  algorithms.searchers[name] = factory_for<PythonSearcher>("SearcherAdapter", held);
  algorithms.policies[name] = factory_for<PythonPolicy>("PolicyAdapter", held);
}

}  // namespace

Algorithms algorithms_from(const nb::dict& objects) {
  Algorithms algorithms;
  for (const auto& [name, given] : objects)
    add(algorithms, nb::cast<std::string>(name), nb::borrow(given));
  algorithms.find_in_python = [](const std::string& name, const std::filesystem::path& directory) {
    return calling_python<InvalidInput>([&] {
      Algorithms found;
      add(found, name, nb::module_::import_("corral._algorithms").attr("find")(name, directory));
      return found;
    });
  };
  return algorithms;
}

void bind_algorithms(nb::module_& module) {
  using View = const BorrowedTrials&;
  nb::class_<BorrowedTrials>(module, "Trials")
      .def("size", [](View view) { return view.get().size(); })
      .def("at_rest", [](View view) { return view.get().at_rest(); })
      .def("saved_cost", [](View view, int trial) { return view.get().saved_cost(trial); })
      .def("fields", [](View view, int trial) {
        const Trials& trials = view.get();
        return nb::make_tuple(to_json(trials.config(trial).entries()), trials.metrics(trial),
                              trials.step(trial), trials.finished(trial), trials.completed(trial),
                              trials.held(trial), trials.last_exploit(trial));
      });
}

}  // namespace corral::python
