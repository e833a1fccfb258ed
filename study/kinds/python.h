#pragma once

#include "actors/driver.h"
#include "corral/run.h"

namespace corral::detail {

/// The name under which the Python worker offers the study's function or class.
inline constexpr const char* kPythonTrainable = "python";

/// Whether `python` names a file that corral.run() has pickled a callable into.
bool is_pickled(const std::string& python);

/// Throws InvalidInput unless it has the form FILE:NAME or MODULE:NAME.
void validate_python_target(const std::string& python);

/// The program whose ranks host the study's trials.
/// On a `simulated` node they have no GPUs.
Program program_of(const Study& study, bool simulated);

}  // namespace corral::detail
