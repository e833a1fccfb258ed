#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <corral/corral.h>

#include "app/check/check_view.h"
#include "app/view/node_view.h"
#include "app/view/study_view.h"
#include "parts.h"
#include "runtime/json.h"
#include "runtime/process/child.h"
#include "study/interrupt.h"
#include "study/spec/space_settings.h"
#include "study/spec/study_file.h"

namespace corral::python {
namespace {

namespace nb = nanobind;
namespace fs = std::filesystem;
using namespace detail;
using Overrides = std::vector<std::string>;

Study study_of(const std::optional<fs::path>& file, const Overrides& overrides) {
  return file ? read_study(*file, overrides)
              : study_from(Setting::of(Value::Map(), "the call"), "study.yaml", overrides);
}

/// Runs `drive` without the GIL, and returns the study's status as JSON. Python cannot handle
/// Ctrl-C until `drive` returns, so corral's handler is installed from the start.
template <class Drive>
std::string run_without_gil(const Drive& drive) {
  const nb::gil_scoped_release without_gil;
  const Interrupt interrupt;
  return to_json(status_json(drive()));
}

}  // namespace

void bind_driver(nb::module_& module) {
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

  module.def(
      "run",
      [](const std::optional<fs::path>& file, const Overrides& overrides,
         const std::optional<fs::path>& out, const ClusterOptions& node, bool quiet) {
        return run_without_gil(
            [&] { return run(study_of(file, overrides), {out.value_or(""), node, quiet}); });
      },
      nb::arg("file").none(), nb::arg("overrides"), nb::arg("out").none(), nb::arg("node"),
      nb::arg("quiet"));

  module.def("resume", [](const fs::path& folder, const Overrides& overrides, bool retry_failed,
                          const ClusterOptions& node, bool quiet) {
    return run_without_gil(
        [&] { return resume(folder, {std::nullopt, overrides, retry_failed, node, quiet}); });
  });

  module.def(
      "plan",
      [](const std::optional<fs::path>& file, const Overrides& overrides, bool is_study,
         const ClusterOptions& node, std::optional<int> nodes) {
        const nb::gil_scoped_release without_gil;
        const Interrupt interrupt;
        if (is_study) return to_json(dry_run_json(dry_run(study_of(file, overrides), node, nodes)));
        const auto [request, trials] = read_request(overrides);
        return to_json(dry_run_json(dry_run(request, node, trials, nodes)));
      },
      nb::arg("file").none(), nb::arg("overrides"), nb::arg("is_study"), nb::arg("node"),
      nb::arg("nodes").none());

  module.def(
      "check",
      [](const std::optional<fs::path>& file, const Overrides& overrides,
         std::optional<std::int64_t> iterations, std::optional<double> tolerance,
         const ClusterOptions& node, bool quiet) {
        const nb::gil_scoped_release without_gil;
        CheckOptions options{.cluster = node, .quiet = quiet};
        options.iterations = iterations.value_or(options.iterations);
        options.tolerance = tolerance.value_or(options.tolerance);
        const CheckResult result = check_study(study_of(file, overrides), options);
        return std::pair(to_json(check_json(result)), format_check(result));
      },
      nb::arg("file").none(), nb::arg("overrides"), nb::arg("iterations").none(),
      nb::arg("tolerance").none(), nb::arg("node"), nb::arg("quiet"));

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
}

}  // namespace corral::python
