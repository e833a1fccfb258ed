#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runtime/work_queue.h"
#include "tuning/plan/events.h"

namespace corral::detail {

/// Writes TensorBoard's event files as a study runs: scalars by iteration, and hyperparameters.
///
/// A TensorBoard run has one set of hyperparameters. So a trial's is "trial-3", and each exploit
/// begins another, such as "trial-3-exploit-7".
class TensorBoard {
 public:
  explicit TensorBoard(std::filesystem::path folder);

  void add(const ReportRecord& report);

  /// Has another thread append what has been added, unless that is still busy with the last lot.
  void flush();

  /// Appends all that is left, and waits for that.
  void finish();

  /// Whether any write has failed since the last call.
  bool take_failure();

 private:
  using Appends = std::map<std::filesystem::path, std::string>;

  struct Run {
    int exploit = -1;
    int attempt = 0;
    std::filesystem::path file;
  };

  std::filesystem::path folder_;
  std::map<int, Run> runs_;  ///< Each trial's latest.
  Appends pending_;
  WorkQueue<Appends, bool> writer_;  ///< A result says whether all went well.
};

}  // namespace corral::detail
