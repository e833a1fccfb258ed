#include "corral/scheduler/policy/policy.h"

namespace corral::detail {

TrialState Trials::state(int trial) const {
  return records_[trial].closing_as.value_or(records_[trial].state);
}

bool Trials::has_checkpoint(int trial) const {
  return state(trial) < TrialState::completed && !records_[trial].saves.empty();
}

std::optional<double> Trials::saved_cost(int trial) const {
  // If a fresh clone could donate, two trials could hand one lucky old checkpoint back and forth
  // for ever.
  if (!has_checkpoint(trial) || records_[trial].saves.back().inherited()) return std::nullopt;
  return objective_.cost(records_[trial].saves.back().standing.metrics);
}

}  // namespace corral::detail
