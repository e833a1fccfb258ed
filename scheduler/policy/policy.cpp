#include "corral/scheduler/policy/policy.h"

#include <cmath>

#include "corral/runtime/error.h"

namespace corral {

bool Report::crosses(double interval) const {
  return std::floor(step / interval) > std::floor(previous_step / interval);
}

bool Trials::finished(int trial) const { return at(trial).finished() || at(trial).closing_as; }

std::optional<double> Trials::saved_cost(int trial) const {
  const std::vector<detail::SavePoint>& saves = at(trial).saves;
  // If a fresh clone could donate, two trials could hand one lucky old checkpoint back and forth
  // for ever.
  if (finished(trial) || saves.empty() || saves.back().inherited()) return std::nullopt;
  return objective_.cost(saves.back().standing.metrics);
}

const detail::TrialRecord& Trials::at(int trial) const {
  if (trial < 0 || trial >= size())
    throw Error("the policy names trial " + std::to_string(trial) + ", which does not exist");
  return records_[trial];
}

}  // namespace corral
