#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <corral/corral.h>

#include "app/check/check_view.h"
#include "app/cli/commands.h"
#include "app/import/wandb_sweep.h"
#include "app/usual_observer.h"
#include "app/view/node_view.h"
#include "app/view/ranking_view.h"
#include "app/view/study_view.h"
#include "parts.h"
#include "runtime/json.h"
#include "runtime/process/child.h"
#include "study/interrupt.h"
#include "study/spec/space_settings.h"
#include "study/spec/study_file.h"
#include "study/store/reading.h"

namespace corral::python {
namespace {

namespace nb = nanobind;
namespace fs = std::filesystem;
using namespace detail;
using Overrides = std::vector<std::string>;

/// A study as a call gives it: a file or none, changes to that, and the Python objects they name.
struct Description {
  std::optional<fs::path> file;
  Overrides overrides;
  Algorithms algorithms;

  Study study() const {
    if (file) return read_study_or_sweep(*file, overrides, algorithms);
    return study_from(Setting::of(Value::Map(), "the call"), "study.yaml", overrides, algorithms);
  }
};

/// Runs `drive` without the GIL, and returns the study's status as JSON. Python cannot handle
/// Ctrl-C until `drive` returns, so corral's handler is installed from the start.
template <class Drive>
std::string run_without_gil(const Drive& drive) {
  const nb::gil_scoped_release without_gil;
  const Interrupt interrupt;
  return to_json(status_json(drive()));
}

/// `on_start` is called with the study's folder, and must outlive the run.
MakeObserver announcing(const nb::callable& on_start, bool quiet) {
  return [&on_start, quiet](const Plan& plan, const Nodes& nodes, const StudyFolder& folder) {
    {
      const nb::gil_scoped_acquire gil;
      on_start(folder.location());
    }
    return usual_observer(quiet)(plan, nodes, folder);
  };
}

}  // namespace

void bind_driver(nb::module_& module) {
  origin_of_overrides() = "keyword";
  nb::class_<ClusterOptions>(module, "Node")
      .def(
          "__init__",
          [](ClusterOptions* self, std::optional<int> simulate,
             const std::optional<fs::path>& topology, std::optional<std::string> devices) {
            new (self) ClusterOptions{simulate, topology.value_or(""), std::move(devices)};
          },
          nb::arg("simulate").none(), nb::arg("topology").none(), nb::arg("devices").none())
      .def(
          "share",
          [](ClusterOptions& self, bool keep_gpus, std::optional<double> min_stay_seconds) {
            self.keep_gpus = keep_gpus;
            if (min_stay_seconds) self.min_stay = Seconds(*min_stay_seconds);
          },
          nb::arg("keep_gpus"), nb::arg("min_stay").none());

  // Helper processes are started from the packaged corral program, not from the interpreter.
  module.def("become_driver", [](const fs::path& helper) {
    set_this_program({helper});
    init();
  });

  nb::class_<Description>(module, "Description")
      .def(
          "__init__",
          [](Description* self, std::optional<fs::path> file, Overrides overrides,
             const nb::dict& objects) {
            new (self) Description{std::move(file), std::move(overrides), algorithms_from(objects)};
          },
          nb::arg("file").none(), nb::arg("overrides"), nb::arg("objects"));

  module.def("command_line", [](const std::vector<std::string>& words) {
    origin_of_overrides() = "command line";
    std::vector<const char*> argv;
    for (const std::string& word : words) argv.push_back(word.c_str());
    const Algorithms algorithms = algorithms_from(nb::dict());
    const nb::gil_scoped_release without_gil;
    const int status = run_command_line(static_cast<int>(argv.size()), argv.data(), algorithms);
    std::fflush(stdout);
    return status;
  });

  module.def(
      "run",
      [](const Description& given, const std::optional<fs::path>& out, const ClusterOptions& node,
         bool quiet, const nb::callable& on_start) {
        return run_without_gil([&] {
          return run_study(given.study(), {out.value_or(""), node, quiet},
                           announcing(on_start, quiet));
        });
      },
      nb::arg("study"), nb::arg("out").none(), nb::arg("node"), nb::arg("quiet"),
      nb::arg("on_start"));

  module.def(
      "resume", [](const fs::path& folder, const Description& given, bool retry_failed, int extend,
                   const ClusterOptions& node, bool quiet, const nb::callable& on_start) {
        return run_without_gil([&] {
          return resume_study(
              folder,
              {std::nullopt, given.overrides, retry_failed, node, quiet, given.algorithms, extend},
              announcing(on_start, quiet));
        });
      });

  module.def(
      "plan",
      [](const Description& given, bool is_study, const ClusterOptions& node,
         std::optional<int> nodes) {
        const nb::gil_scoped_release without_gil;
        const Interrupt interrupt;
        if (is_study) return to_json(dry_run_json(dry_run(given.study(), node, nodes)));
        const auto [request, trials] = read_request(given.overrides);
        return to_json(dry_run_json(dry_run(request, node, trials, nodes)));
      },
      nb::arg("study"), nb::arg("is_study"), nb::arg("node"), nb::arg("nodes").none());

  module.def(
      "check",
      [](const Description& given, std::optional<std::int64_t> iterations,
         std::optional<double> tolerance, const ClusterOptions& node, bool quiet) {
        const nb::gil_scoped_release without_gil;
        CheckOptions options{.cluster = node, .quiet = quiet};
        options.iterations = iterations.value_or(options.iterations);
        options.tolerance = tolerance.value_or(options.tolerance);
        const CheckResult result = check_study(given.study(), options);
        return std::pair(to_json(check_json(result)), format_check(result));
      },
      nb::arg("study"), nb::arg("iterations").none(), nb::arg("tolerance").none(), nb::arg("node"),
      nb::arg("quiet"));

  module.def(
      "steer",
      [](const fs::path& folder, std::optional<std::string> devices, Overrides overrides,
         const std::vector<std::string>& configs) {
        SteerOptions options{std::move(devices), std::move(overrides)};
        for (const std::string& text : configs)
          options.add.push_back(read_config(Setting::parse(text, "add")));
        const nb::gil_scoped_release without_gil;
        return steer(folder, options);
      },
      nb::arg("folder"), nb::arg("devices").none(), nb::arg("overrides"), nb::arg("configs"));

  module.def("status",
             [](const fs::path& folder) { return to_json(status_json(read_result(folder))); });

  module.def("top", [](const fs::path& folder, int count) {
    const auto [result, top] = read_top(folder, count);
    return to_json(top_json(result, top));
  });

  module.def("importance", [](const fs::path& folder, const std::string& metric) {
    const nb::gil_scoped_release without_gil;
    return to_json(map_of(read_importance(folder, metric)));
  });
}

}  // namespace corral::python
