#include "tuning/plan/trial_queue.h"

namespace corral::detail {

void TrialQueue::add(TrialRecord& trial, Line line) {
  remove(trial);
  trials_[places_[trial.id] = {line, ++arrivals_}] = trial.id;
  ++sizes_.at(static_cast<std::size_t>(line));
  trial.held = line == Line::held;
  trial.waiting_for = trial.held ? "waits for the policy to let it go on" : "waits for its turn";
}

void TrialQueue::remove(TrialRecord& trial) {
  const auto place = places_.extract(trial.id);
  if (!place) return;
  trials_.erase(place.mapped());
  --sizes_.at(static_cast<std::size_t>(place.mapped().first));
  trial.held = false;
  trial.waiting_for.clear();
}

std::optional<int> TrialQueue::front(Line line) const {
  const auto next = trials_.lower_bound({line, 0});
  if (next == trials_.end() || next->first.first != line) return std::nullopt;
  return next->second;
}

}  // namespace corral::detail
