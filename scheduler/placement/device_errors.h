#pragma once

#include <string>
#include <string_view>

#include "corral/scheduler/placement/placement.h"

namespace corral::detail {

/// Whether CUDA's words in `message` blame the GPU, rather than the code that ran on it.
bool is_hardware_error(std::string_view message);

/// Whether `message` has the words in which CUDA, its libraries or a framework say so.
bool is_out_of_gpu_memory(std::string_view message);

/// If `message` is about a device that the group lacks, adds a note on which ordinals it has.
std::string with_ordinal_note(std::string message, const Placement& placement, int rank);

}  // namespace corral::detail
