#pragma once

#include <nanobind/nanobind.h>

#include "corral/algorithms.h"

/// The parts of the module corral._core. Studies, configs and results cross it as JSON.

namespace corral::python {

void bind_algorithms(nanobind::module_& module);
void bind_driver(nanobind::module_& module);
void bind_worker(nanobind::module_& module);

/// The user's searchers and policies, by name, and a way to find those that a study names by file.
/// The result may be used and destroyed without the GIL.
Algorithms algorithms_from(const nanobind::dict& objects);

}  // namespace corral::python
