#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "corral/run.h"

namespace corral::detail {

/// As `read_study`, but the file may also be a W&B sweep.
Study read_study_or_sweep(const std::filesystem::path& file,
                          const std::vector<std::string>& overrides, const Algorithms& registered);

/// The text of a study file that does what the sweep does, when it is saved as `target`.
std::string study_file_for(const std::filesystem::path& sweep, const std::filesystem::path& target);

}  // namespace corral::detail
