#include "tuning/plan/checkpoint_ledger.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

namespace corral::detail {

using Place = CheckpointRecord::Place;

CheckpointLedger::CheckpointLedger(std::vector<TrialRecord>& trials, Effects& decisions,
                                   Objective objective, int keep)
    : trials_(trials), decisions_(decisions), objective_(std::move(objective)), keep_(keep) {
  for (const TrialRecord& trial : trials) {
    for (const CheckpointRecord& save : trial.checkpoints)
      holders_[save.checkpoint].insert(trial.id);
  }
}

void CheckpointLedger::add(TrialRecord& trial, CheckpointRecord save) {
  // A trial may clone the very checkpoint that it cloned before.
  std::erase_if(trial.checkpoints,
                [&](const CheckpointRecord& held) { return held.checkpoint == save.checkpoint; });
  holders_[save.checkpoint].insert(trial.id);
  trial.checkpoints.push_back(std::move(save));
  decisions_.changed_checkpoints.insert(trial.id);
  prune(trial);
}

void CheckpointLedger::persist(TrialRecord& trial) {
  if (trial.checkpoints.empty() || trial.checkpoints.back().place != Place::memory) return;
  const CheckpointId id = trial.checkpoints.back().checkpoint;
  decisions_.to_write.push_back(trial.checkpoints.back());
  writing_.insert(id);
  set_place(id, Place::writing);
}

std::set<int> CheckpointLedger::mark_stored(CheckpointId id) {
  if (writing_.erase(id) == 0) return {};
  const std::set<int> holders = holders_.at(id);
  set_place(id, Place::disk);
  return holders;
}

void CheckpointLedger::forget(CheckpointId id) {
  const auto holders = holders_.extract(id);
  if (!holders) return;
  if (writing_.erase(id) > 0) decisions_.to_delete.push_back(id);
  for (const int holder : holders.mapped()) {
    std::erase_if(trials_[holder].checkpoints,
                  [&](const CheckpointRecord& save) { return save.checkpoint == id; });
    decisions_.changed_checkpoints.insert(holder);
  }
}

void CheckpointLedger::prune(TrialRecord& trial) {
  const std::vector<bool> needed = needed_saves(trial);
  for (std::size_t i = needed.size(); i-- > 0;) {
    if (needed[i]) continue;
    const CheckpointId id = trial.checkpoints[i].checkpoint;
    const Place place = trial.checkpoints[i].place;
    trial.checkpoints.erase(trial.checkpoints.begin() + static_cast<std::ptrdiff_t>(i));
    decisions_.changed_checkpoints.insert(trial.id);
    holders_.at(id).erase(trial.id);
    if (!holders_.at(id).empty()) continue;
    holders_.erase(id);
    writing_.erase(id);
    if (place == Place::writing || place == Place::disk) decisions_.to_delete.push_back(id);
  }
}

bool CheckpointLedger::is_wanted_at_hand(CheckpointId id) const {
  if (writing_.contains(id)) return true;
  const auto holders = holders_.find(id);
  return holders != holders_.end() && std::ranges::any_of(holders->second, [&](int holder) {
           return !trials_[holder].finished() &&
                  trials_[holder].checkpoints.back().checkpoint == id;
         });
}

std::size_t CheckpointLedger::trials_writing() const {
  std::set<int> authors;
  for (const CheckpointId& id : writing_) authors.insert(id.trial);
  return authors.size();
}

void CheckpointLedger::set_place(CheckpointId id, Place place) {
  for (const int holder : std::set(holders_.at(id))) {
    std::ranges::find(trials_[holder].checkpoints, id, &CheckpointRecord::checkpoint)->place =
        place;
    decisions_.changed_checkpoints.insert(holder);
    prune(trials_[holder]);
  }
}

std::vector<bool> CheckpointLedger::needed_saves(const TrialRecord& trial) const {
  std::vector<bool> needed(trial.checkpoints.size());
  if (needed.empty()) return needed;
  needed.back() = !trial.finished() || trial.checkpoints.back().place != Place::memory;
  const auto cost_at = [&](std::size_t i) {
    return objective_.cost(trial.checkpoints[i].state.metrics);
  };
  const auto is_replaced = [&](std::size_t i) {
    const CheckpointRecord& latest = trial.checkpoints.back();
    if (!latest.checkpoint.after_report || trial.checkpoints[i].checkpoint != trial.position())
      return false;
    // A write that is still queued behind another is skipped, as it would only be deleted again.
    const bool is_queued = i > 0 && trial.checkpoints[i].place == Place::writing &&
                           trial.checkpoints[i - 1].place == Place::writing;
    return latest.durable() || is_queued;
  };
  // A write that has not ended replaces nothing yet, so the two kinds are counted apart.
  for (const bool durable : {true, false}) {
    std::vector<std::size_t> kind;
    for (std::size_t i = 0; i < needed.size(); ++i) {
      if (is_replaced(i)) continue;
      if (durable ? trial.checkpoints[i].durable() : trial.checkpoints[i].place == Place::writing)
        kind.push_back(i);
    }
    if (kind.empty()) continue;
    for (const std::size_t i : kind | std::views::reverse | std::views::take(keep_))
      needed[i] = true;
    const std::size_t best = std::ranges::min(kind | std::views::reverse, {}, cost_at);
    // Among equals, the one that the trial may be judged by.
    const auto peak = std::ranges::find_if(kind, [&](std::size_t i) {
      return trial.peak && trial.checkpoints[i].checkpoint ==
                               CheckpointId{trial.id, trial.peak->exploit, trial.peak->iteration};
    });
    const bool is_judged = objective_.judge_by == JudgeBy::best && peak != kind.end();
    if (std::isfinite(cost_at(best))) needed[is_judged ? *peak : best] = true;
    // Or a trial that saves faster than the disk writes would never have a write end.
    if (!durable) needed[kind.front()] = true;
  }
  return needed;
}

}  // namespace corral::detail
