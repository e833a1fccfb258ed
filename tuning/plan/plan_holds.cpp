#include <algorithm>

#include "runtime/error.h"
#include "tuning/plan/plan.h"

namespace corral::detail {

/// The trial keeps its ranks until someone else needs them, so that a policy that soon wakes it
/// costs no restart.
void Plan::park(TrialRecord& trial, Attempt& attempt) {
  attempt.parked = true;
  trial.waiting_for = kHeldReason;
}

void Plan::unpark_to_leave(TrialRecord& trial, Attempt& attempt, TrialState state) {
  attempt.parked = false;
  attempt.leaving_as = state;
  answer(trial, attempt);
}

void Plan::wake_held() {
  const auto is_parked = [](const auto& entry) { return entry.second.parked; };
  // Not while an earlier choice waits for GPUs: the policy would choose on older knowledge.
  while (!winding_up_ && !held_.empty() && ready_.empty() &&
         (at_rest() || has_room() || std::ranges::any_of(live_, is_parked))) {
    std::vector<Wakeup> woken =
        policy_->wake(Trials(policy_view_of(trials_, spec_.objective), at_rest()));
    if (woken.empty()) break;
    for (Wakeup& wakeup : woken) wake(std::move(wakeup));
  }
  if (winding_up_ || !at_rest()) return;
  while (!held_.empty()) {
    TrialRecord& trial = trials_[*held_.begin()];
    set_held(trial, false);
    const auto live = live_.find(trial.id);
    if (live != live_.end() && live->second.parked) {
      unpark_to_leave(trial, live->second, TrialState::stopped);
    } else {
      close(trial, TrialState::stopped);
    }
  }
}

void Plan::wake(Wakeup wakeup) {
  if (!held_.contains(wakeup.trial))
    throw Error("the policy wakes trial " + std::to_string(wakeup.trial) +
                ", which it does not hold");
  TrialRecord& trial = trials_[wakeup.trial];
  set_held(trial, false);
  trial.cleared = std::max(trial.cleared, trial.step);
  if (wakeup.clone) clone(trial, *wakeup.clone);
  const auto live = live_.find(trial.id);
  if (live == live_.end()) {
    trial.waiting_for = kTurnReason;
    ready_.push_back(trial.id);
    return;
  }
  Attempt& attempt = live->second;
  attempt.woken = true;
  if (!std::exchange(attempt.parked, false)) return;  // It is leaving, and is queued when it has.
  trial.waiting_for.clear();
  attempt.must_restore = attempt.must_restore || wakeup.clone;
  answer(trial, attempt);
}

void Plan::evict_parked() {
  if (!winding_up_ && !someone_waits()) return;
  for (auto& [id, attempt] : live_) {
    if (attempt.parked) unpark_to_leave(trials_[id], attempt, TrialState::paused);
  }
}

void Plan::set_held(TrialRecord& trial, bool held) {
  trial.held = held;
  decisions_.changed_trials.insert(trial.id);
  if (held) {
    held_.insert(trial.id);
    tell_searcher(trial);
  } else {
    held_.erase(trial.id);
  }
}

bool Plan::at_rest() const {
  return !has_unstarted_trials() && std::ranges::all_of(live_, [&](const auto& entry) {
    const TrialRecord& trial = trials_[entry.first];
    return trial.held || trial.closing_as || trial.finished();
  });
}

}  // namespace corral::detail
