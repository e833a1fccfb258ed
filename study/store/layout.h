#pragma once

#include <filesystem>
#include <string>

#include "tuning/plan/events.h"

/// Where things are in a study's folder. The folder may be moved, as nothing in it depends on its
/// own path.

namespace corral::detail {

inline std::filesystem::path database_file(const std::filesystem::path& study) {
  return study / "study.db";
}

/// The trial may put what it likes here, so corral's checkpoints lie elsewhere.
inline std::filesystem::path trial_folder(const std::filesystem::path& study, int trial) {
  return study / "trials" / std::to_string(trial);
}

inline std::filesystem::path checkpoints_folder(const std::filesystem::path& study, int trial) {
  return study / "checkpoints" / std::to_string(trial);
}

/// Begins the names of the folders that other processes fill, and that then become checkpoints.
inline constexpr std::string_view kCopyPrefix = ".copy-";

inline std::filesystem::path copies_stem(const std::filesystem::path& study, AttemptId attempt) {
  return checkpoints_folder(study, attempt.trial) /
         (std::string(kCopyPrefix) + std::to_string(attempt.number) + "-");
}

inline std::filesystem::path checkpoint_folder(const std::filesystem::path& study,
                                               CheckpointId id) {
  const std::string exploit = id.exploit == 0 ? "" : "-exploit-" + std::to_string(id.exploit);
  return checkpoints_folder(study, id.trial) / ("iteration-" + std::to_string(id.iteration) +
                                                exploit + (id.after_report ? "-final" : ""));
}

}  // namespace corral::detail
