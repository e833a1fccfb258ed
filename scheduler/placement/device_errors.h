#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "scheduler/placement/placement.h"

/// Recognises errors in the last output of CUDA, its libraries or a framework. The results are only
/// hints: a program may print anything, so none of them may set a GPU aside or stop a study.

namespace corral::detail {

/// Whether the words blame the GPU, rather than the code that ran on it.
bool hints_at_hardware(std::string_view words);

bool hints_at_gpu_memory(std::string_view words);

/// If the words are about a device that the group lacks, returns a note on which ordinals it has.
std::optional<std::string> ordinal_note(std::string_view words, const Placement& placement,
                                        int rank);

}  // namespace corral::detail
