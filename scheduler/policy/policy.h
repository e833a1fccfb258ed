#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "corral/scheduler/trial_record.h"

namespace corral::detail {

/// One report, as a policy sees it.
struct Report {
  int trial = 0;
  std::int64_t iteration = 0;
  double cost = 0;  ///< The metric, turned so that less is better. Infinite if it is not finite.
};

/// A read-only view of a study's trials, which are numbered from 0.
class Trials {
 public:
  Trials(std::span<const TrialRecord> records, const Objective& objective)
      : records_(records), objective_(objective) {}

  int size() const { return static_cast<int>(records_.size()); }
  TrialState state(int trial) const;

  /// Whether it is unfinished, and has saved or has cloned.
  bool has_checkpoint(int trial) const;

  /// The cost that its latest checkpoint earned. Nothing if it cannot be cloned: it is finished, or
  /// has not saved since it started or was itself replaced.
  std::optional<double> saved_cost(int trial) const;

  const Config& config(int trial) const { return records_[trial].config; }

  /// The study-wide number of the exploit that last replaced it, or 0.
  int origin(int trial) const { return records_[trial].origin; }

 private:
  std::span<const TrialRecord> records_;
  const Objective& objective_;
};

/// What a policy wants done with a trial that has just reported.
struct Ruling {
  enum class Next : std::uint8_t {
    go_on,
    yield,  ///< Give up the GPUs if another trial is waiting for them.
  };

  struct Clone {
    int source = 0;  ///< Take over this trial's latest checkpoint.
    Config config;
  };

  Next next = Next::go_on;
  bool save = false;  ///< Take a checkpoint, so that others can clone it.
  std::optional<Clone> clone;
};

/// Decides who goes on, who pauses and who clones whom.
class Policy {
 public:
  virtual ~Policy() = default;

  virtual Ruling judge(const Report& report, const Trials& trials) = 0;

  /// Whether it may pause or clone a trial, which takes a trial that can save.
  virtual bool uses_checkpoints() const { return false; }
};

/// Lets every trial run to its end.
class FifoPolicy final : public Policy {
 public:
  Ruling judge(const Report& /*report*/, const Trials& /*trials*/) override { return {}; }
};

}  // namespace corral::detail
