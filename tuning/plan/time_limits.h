#pragma once

#include <optional>

#include "tuning/plan/plan_spec.h"

namespace corral::detail {

/// Times one attempt. Every `now` counts from the start of the run.
class AttemptClock {
 public:
  /// The ranks have been started or answered, and owe the next word.
  void start(Seconds now);

  /// They have given it. Returns how long that took.
  Seconds stop(Seconds now);

  /// From now they have the grace period, and twice their longest silence so far: enough for a
  /// healthy trial to come to its report and save, however long its iterations are.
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
