#pragma once

#include <optional>
#include <span>

#include "corral/scheduler/trial_record.h"

namespace corral::detail {

/// What a policy wants done with a trial that has just reported.
struct Ruling {
  struct Clone {
    int source = 0;  ///< Take over this trial's `saved` state.
    Config config;
  };

  std::optional<Clone> clone;
  bool yield = false;  ///< Give up the GPUs if another trial is waiting for them.
};

/// Decides who goes on, who pauses and who clones whom. It keeps no state beyond the records.
class Policy {
 public:
  virtual ~Policy() = default;

  /// Whether the trial must save before `judge` sees this report.
  virtual bool needs_checkpoint(const TrialRecord& trial) const = 0;

  virtual Ruling judge(const TrialRecord& trial, std::span<const TrialRecord> all) const = 0;
};

/// Lets every trial run to its end.
class FifoPolicy final : public Policy {
 public:
  bool needs_checkpoint(const TrialRecord& /*trial*/) const override { return false; }
  Ruling judge(const TrialRecord& /*trial*/, std::span<const TrialRecord> /*all*/) const override {
    return {};
  }
};

}  // namespace corral::detail
