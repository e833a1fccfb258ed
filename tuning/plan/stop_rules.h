#pragma once

#include <cstdint>
#include <optional>

#include "tuning/plan/objective.h"

namespace corral::detail {

/// Throws InvalidKey.
void validate(const StopRules& rules);

/// Moves the trial on by one report.
void advance(TrainingState& trial, const Metrics& metrics, const Objective& objective,
             const StopRules& rules);

bool is_met(const StopRules& rules, const Objective& objective, const TrialRecord& trial);

}  // namespace corral::detail
