#include "corral/scheduler/checkpoint_ledger.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

namespace corral::detail {

using Place = SavePoint::Place;

CheckpointLedger::CheckpointLedger(std::vector<TrialRecord>& trials, Decisions& decisions,
                                   Objective objective, int keep)
    : trials_(trials), decisions_(decisions), objective_(std::move(objective)), keep_(keep) {
  for (const TrialRecord& trial : trials) {
    for (const SavePoint& save : trial.saves) holders_[save.checkpoint].insert(trial.id);
  }
}

void CheckpointLedger::add(TrialRecord& trial, SavePoint save) {
  // A trial may clone the very checkpoint that it cloned before.
  std::erase_if(trial.saves,
                [&](const SavePoint& held) { return held.checkpoint == save.checkpoint; });
  holders_[save.checkpoint].insert(trial.id);
  trial.saves.push_back(std::move(save));
  decisions_.changed_saves.insert(trial.id);
  prune(trial);
}

void CheckpointLedger::persist(TrialRecord& trial) {
  if (trial.saves.empty() || trial.saves.back().place != Place::memory) return;
  const CheckpointId id = trial.saves.back().checkpoint;
  decisions_.to_write.push_back(trial.saves.back());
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
    std::erase_if(trials_[holder].saves,
                  [&](const SavePoint& save) { return save.checkpoint == id; });
    decisions_.changed_saves.insert(holder);
  }
}

void CheckpointLedger::prune(TrialRecord& trial) {
  const std::vector<bool> needed = needed_saves(trial);
  for (std::size_t i = needed.size(); i-- > 0;) {
    if (needed[i]) continue;
    const CheckpointId id = trial.saves[i].checkpoint;
    const Place place = trial.saves[i].place;
    trial.saves.erase(trial.saves.begin() + static_cast<std::ptrdiff_t>(i));
    decisions_.changed_saves.insert(trial.id);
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
           return !trials_[holder].finished() && trials_[holder].saves.back().checkpoint == id;
         });
}

std::size_t CheckpointLedger::trials_writing() const {
  std::set<int> authors;
  for (const CheckpointId& id : writing_) authors.insert(id.trial);
  return authors.size();
}

void CheckpointLedger::set_place(CheckpointId id, Place place) {
  for (const int holder : std::set(holders_.at(id))) {
    std::ranges::find(trials_[holder].saves, id, &SavePoint::checkpoint)->place = place;
    decisions_.changed_saves.insert(holder);
    prune(trials_[holder]);
  }
}

std::vector<bool> CheckpointLedger::needed_saves(const TrialRecord& trial) const {
  std::vector<bool> needed(trial.saves.size());
  if (needed.empty()) return needed;
  needed.back() = !trial.finished() || trial.saves.back().place != Place::memory;
  const auto cost_at = [&](std::size_t i) {
    return objective_.cost(trial.saves[i].standing.metrics);
  };
  const auto is_replaced = [&](std::size_t i) {
    const SavePoint& latest = trial.saves.back();
    if (!latest.checkpoint.after_report || trial.saves[i].checkpoint != trial.position())
      return false;
    // A write that is still queued behind another is skipped, as it would only be deleted again.
    const bool is_queued = i > 0 && trial.saves[i].place == Place::writing &&
                           trial.saves[i - 1].place == Place::writing;
    return latest.durable() || is_queued;
  };
  // A write that has not ended replaces nothing yet, so the two kinds are counted apart.
  for (const bool durable : {true, false}) {
    std::vector<std::size_t> kind;
    for (std::size_t i = 0; i < needed.size(); ++i) {
      if (is_replaced(i)) continue;
      if (durable ? trial.saves[i].durable() : trial.saves[i].place == Place::writing)
        kind.push_back(i);
    }
    if (kind.empty()) continue;
    for (const std::size_t i : kind | std::views::reverse | std::views::take(keep_))
      needed[i] = true;
    const std::size_t best = std::ranges::min(kind | std::views::reverse, {}, cost_at);
    // Among equals, the one that the trial may be judged by.
    const auto peak = std::ranges::find_if(kind, [&](std::size_t i) {
      return trial.peak && trial.saves[i].checkpoint ==
                               CheckpointId{trial.id, trial.peak->origin, trial.peak->iteration};
    });
    const bool is_judged = objective_.judge_by == JudgeBy::best && peak != kind.end();
    if (std::isfinite(cost_at(best))) needed[is_judged ? *peak : best] = true;
    // Or a trial that saves faster than the disk writes would never have a write end.
    if (!durable) needed[kind.front()] = true;
  }
  return needed;
}

}  // namespace corral::detail
