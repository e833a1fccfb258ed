#pragma once

#include <optional>

#include "tuning/plan/trial_record.h"

namespace corral::detail {

/// Times one attempt. Every `now` counts from the start of the run.
class AttemptClock {
 public:
  /// The ranks have been started or answered, and now owe a report or a checkpoint.
  void start(Seconds now);

  /// Returns the time since `start`, or zero if the clock was not running.
  Seconds stop(Seconds now);

  /// Sets a deadline of the grace period plus twice the longest silence so far. That is enough for
  /// a healthy trial to come to its report and save, however long its iterations are.
  void wind_up(const Timeouts& limits, Seconds now);

  /// Why the attempt must be killed, if it must.
  std::optional<Failure> overdue(const Timeouts& limits, const TrialRecord& trial,
                                 Seconds now) const;

 private:
  std::optional<Seconds> started_;
  Seconds longest_{};
  std::optional<Seconds> wound_up_by_;
};

}  // namespace corral::detail
