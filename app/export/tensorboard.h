#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tuning/plan/events.h"

namespace corral::detail {

/// Writes TensorBoard's event files as a study runs: scalars by iteration, and hyperparameters.
///
/// A TensorBoard run has one set of hyperparameters. So a trial's is "trial-3", and each exploit
/// begins another, such as "trial-3-exploit-7".
class TensorBoard {
 public:
  explicit TensorBoard(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void add(const ReportRecord& report);

  /// Appends what has been added. Throws Error.
  void flush();

 private:
  struct Run {
    int exploit = -1;
    int attempt = 0;
    std::filesystem::path file;
  };

  std::filesystem::path folder_;
  std::map<int, Run> runs_;  ///< Each trial's latest.
  std::map<std::filesystem::path, std::string> pending_;
};

}  // namespace corral::detail
