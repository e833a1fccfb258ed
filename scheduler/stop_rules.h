#pragma once

#include <cstdint>
#include <optional>

#include "corral/scheduler/trial_record.h"

namespace corral {

/// The metric has not improved by more than `min_delta` for `patience` steps.
struct Plateau {
  double patience = 1;
  double min_delta = 0;
};

/// A trial is complete at its first report that meets any of these, or when its trainable ends.
struct StopRules {
  std::optional<std::int64_t> iterations{};
  std::optional<double> steps{};  ///< Of the study's `unit`.
  std::optional<Duration> time{};
  std::optional<double> target{};  ///< The metric is this good, or better.
  std::optional<Plateau> plateau{};
};

namespace detail {

/// Throws InvalidKey.
void validate(const StopRules& rules);

/// Moves the trial on by one report.
void advance(Standing& trial, const Metrics& metrics, const Objective& objective,
             const StopRules& rules);

bool is_met(const StopRules& rules, const Objective& objective, const TrialRecord& trial);

}  // namespace detail
}  // namespace corral
