#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

/// Where things are in a study's folder.

namespace corral::detail {

inline std::filesystem::path database_file(const std::filesystem::path& study) {
  return study / "study.db";
}

inline std::filesystem::path trial_folder(const std::filesystem::path& study, int trial) {
  return study / "trials" / std::to_string(trial);
}

inline std::filesystem::path checkpoint_folder(const std::filesystem::path& study, int trial,
                                               std::int64_t iteration) {
  return trial_folder(study, trial) / ("checkpoint-" + std::to_string(iteration));
}

}  // namespace corral::detail
