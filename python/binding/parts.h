#pragma once

#include <nanobind/nanobind.h>

/// The two halves of the module corral._core. Studies, configs and results cross it as JSON.

namespace corral::python {

void bind_driver(nanobind::module_& module);
void bind_worker(nanobind::module_& module);

}  // namespace corral::python
