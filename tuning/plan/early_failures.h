#pragma once

#include <cstddef>
#include <set>
#include <string>

#include "tuning/plan/trial_record.h"

namespace corral::detail {

/// What errors with one cause have in common: the first and the last line, without the trial's own
/// values and without words that have a digit, such as ranks, times and sizes.
std::string failure_pattern(const std::string& message, const Config& config);

/// Notices that the first trials of a run have all failed in the same way, before any report. The
/// fault is then in the code or the set-up, and the other trials would only repeat it.
class EarlyFailures {
 public:
  /// It never fires if `enough` is 0.
  explicit EarlyFailures(int enough) : enough_(enough), possible_(enough > 0) {}

  void started(int trial);

  /// Some trial has reported, or completed.
  void succeeded() { possible_ = false; }

  /// Takes a trial that has ended well, but with no report. That counts as a way of failing.
  bool was_silent(const TrialRecord& trial) { return failed(trial, "silence"); }

  /// Takes a trial that has failed for good. True if it is the last of the first trials.
  bool failed(const TrialRecord& trial, const std::string& message);

 private:
  std::size_t enough_;
  bool possible_;
  std::set<int> first_;
  std::set<int> failed_;
  std::string way_;
};

}  // namespace corral::detail
