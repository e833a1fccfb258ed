#include "tuning/plan/checkpoint_ledger.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

namespace corral::detail {
namespace {

using Place = CheckpointRecord::Place;

/// Whether the trial's checkpoint of this index is its last report's, and is no longer worth
/// keeping.
bool is_replaced_by_final_state(const TrialRecord& trial, std::size_t index) {
  const std::vector<CheckpointRecord>& all = trial.checkpoints;
  if (!all.back().checkpoint.after_report || all[index].checkpoint != trial.position())
    return false;
  // A write that is still queued behind another is skipped, as it would only be deleted again.
  const bool is_queued =
      index > 0 && all[index].place == Place::writing && all[index - 1].place == Place::writing;
  return all.back().durable() || is_queued;
}

/// The indexes of the trial's checkpoints that are durable, or else of those that are being
/// written.
std::vector<std::size_t> candidates_to_keep(const TrialRecord& trial, bool durable) {
  std::vector<std::size_t> indexes;
  for (std::size_t i = 0; i < trial.checkpoints.size(); ++i) {
    const CheckpointRecord& record = trial.checkpoints[i];
    const bool is_of_sort = durable ? record.durable() : record.place == Place::writing;
    if (is_of_sort && !is_replaced_by_final_state(trial, i)) indexes.push_back(i);
  }
  return indexes;
}

}  // namespace

CheckpointLedger::CheckpointLedger(std::span<const TrialRecord> trials, Objective objective,
                                   int keep)
    : objective_(std::move(objective)), keep_(keep) {
  for (const TrialRecord& trial : trials) {
    for (const CheckpointRecord& record : trial.checkpoints)
      holders_[record.checkpoint].insert(trial.id);
  }
}

CheckpointEffects CheckpointLedger::add(AllTrials trials, int trial, CheckpointRecord record) {
  // A trial may clone the same checkpoint twice.
  std::erase_if(trials[trial].checkpoints,
                [&](const CheckpointRecord& held) { return held.checkpoint == record.checkpoint; });
  holders_[record.checkpoint].insert(trial);
  trials[trial].checkpoints.push_back(std::move(record));
  CheckpointEffects effects{.changed_trials = {trial}};
  drop_unneeded(trials[trial], effects);
  return effects;
}

CheckpointEffects CheckpointLedger::persist(AllTrials trials, int trial) {
  const std::vector<CheckpointRecord>& checkpoints = trials[trial].checkpoints;
  if (checkpoints.empty() || checkpoints.back().place != Place::memory) return {};
  CheckpointRecord latest = checkpoints.back();
  writing_.insert(latest.checkpoint);
  CheckpointEffects effects = set_place(trials, latest.checkpoint, Place::writing);
  effects.to_write.push_back(std::move(latest));
  return effects;
}

CheckpointEffects CheckpointLedger::mark_stored(AllTrials trials, CheckpointId id) {
  if (writing_.erase(id) == 0) return {};
  return set_place(trials, id, Place::disk);
}

CheckpointEffects CheckpointLedger::confirm(AllTrials trials, int trial) {
  CheckpointEffects effects;
  for (CheckpointRecord& record : trials[trial].checkpoints) {
    if (std::exchange(record.provisional, false)) effects.changed_trials.insert(trial);
  }
  drop_unneeded(trials[trial], effects);
  return effects;
}

CheckpointEffects CheckpointLedger::forget(AllTrials trials, CheckpointId id) {
  const auto holders = holders_.extract(id);
  if (!holders) return {};
  CheckpointEffects effects{.changed_trials = holders.mapped()};
  if (writing_.erase(id) > 0) effects.to_delete.push_back(id);
  for (const int holder : holders.mapped()) {
    std::erase_if(trials[holder].checkpoints,
                  [&](const CheckpointRecord& record) { return record.checkpoint == id; });
  }
  return effects;
}

CheckpointEffects CheckpointLedger::prune(AllTrials trials, int trial) {
  CheckpointEffects effects;
  drop_unneeded(trials[trial], effects);
  return effects;
}

bool CheckpointLedger::is_needed_soon(std::span<const TrialRecord> trials, CheckpointId id) const {
  if (writing_.contains(id)) return true;
  const auto holders = holders_.find(id);
  return holders != holders_.end() && std::ranges::any_of(holders->second, [&](int holder) {
           return !trials[holder].finished() && trials[holder].checkpoints.back().checkpoint == id;
         });
}

std::size_t CheckpointLedger::trials_writing() const {
  std::set<int> trials;
  for (const CheckpointId& id : writing_) trials.insert(id.trial);
  return trials.size();
}

CheckpointEffects CheckpointLedger::set_place(AllTrials trials, CheckpointId id, Place place) {
  const std::set<int> holders = holders_.at(id);
  CheckpointEffects effects{.changed_trials = holders};
  for (const int holder : holders) {
    std::ranges::find(trials[holder].checkpoints, id, &CheckpointRecord::checkpoint)->place = place;
    drop_unneeded(trials[holder], effects);
  }
  return effects;
}

void CheckpointLedger::drop_unneeded(TrialRecord& trial, CheckpointEffects& effects) {
  const std::vector<bool> needed = needed_checkpoints(trial);
  for (std::size_t i = needed.size(); i-- > 0;) {
    if (needed[i]) continue;
    const CheckpointId id = trial.checkpoints[i].checkpoint;
    const Place place = trial.checkpoints[i].place;
    trial.checkpoints.erase(trial.checkpoints.begin() + static_cast<std::ptrdiff_t>(i));
    effects.changed_trials.insert(trial.id);
    holders_.at(id).erase(trial.id);
    if (!holders_.at(id).empty()) continue;
    holders_.erase(id);
    writing_.erase(id);
    if (place == Place::writing || place == Place::disk) effects.to_delete.push_back(id);
  }
}

std::vector<bool> CheckpointLedger::needed_checkpoints(const TrialRecord& trial) const {
  std::vector<bool> needed(trial.checkpoints.size());
  if (needed.empty()) return needed;
  needed.back() = !trial.finished() || trial.checkpoints.back().place != Place::memory;
  for (std::size_t i = 0; i < needed.size(); ++i)
    needed[i] = needed[i] || trial.checkpoints[i].provisional;
  const auto cost_at = [&](std::size_t i) {
    return objective_.cost(trial.checkpoints[i].state.metrics);
  };
  // A checkpoint that is still being written cannot replace one on disk, so each sort keeps its
  // own.
  for (const bool durable : {true, false}) {
    const std::vector<std::size_t> candidates = candidates_to_keep(trial, durable);
    if (candidates.empty()) continue;
    for (const std::size_t i : candidates | std::views::reverse | std::views::take(keep_))
      needed[i] = true;
    const std::size_t best = std::ranges::min(candidates | std::views::reverse, {}, cost_at);
    // Of several with the same cost, the trial's peak is kept, as its score may refer to that one.
    const auto peak = std::ranges::find_if(candidates, [&](std::size_t i) {
      return trial.peak && trial.checkpoints[i].checkpoint ==
                               CheckpointId{trial.id, trial.peak->exploit, trial.peak->iteration};
    });
    const bool is_judged = objective_.judge_by == JudgeBy::best && peak != candidates.end();
    if (std::isfinite(cost_at(best))) needed[is_judged ? *peak : best] = true;
    // The oldest write is kept. Otherwise a trial that saves faster than the disk can write would
    // cancel each write before it ends.
    if (!durable) needed[candidates.front()] = true;
  }
  return needed;
}

}  // namespace corral::detail
