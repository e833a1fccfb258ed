#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "tuning/plan/events.h"
#include "tuning/plan/objective.h"

namespace corral::detail {

/// Decides which checkpoints are written and which are deleted. A donor and its clones share one
/// checkpoint, which stays until none of them needs it.
///
/// Only the ledger may change a trial's `checkpoints`. Each method takes all of the study's trials,
/// and returns what follows from its change.
class CheckpointLedger {
 public:
  using AllTrials = std::span<TrialRecord>;

  /// Each trial keeps its `keep` latest checkpoints on disk, and its best.
  CheckpointLedger(std::span<const TrialRecord> trials, Objective objective, int keep);

  /// Makes `record` the trial's latest checkpoint.
  [[nodiscard]] CheckpointEffects add(AllTrials trials, int trial, CheckpointRecord record);

  /// Sends the trial's latest checkpoint to the disk, unless it is there or on its way.
  [[nodiscard]] CheckpointEffects persist(AllTrials trials, int trial);

  [[nodiscard]] CheckpointEffects mark_stored(AllTrials trials, CheckpointId id);

  /// Makes the trial's provisional checkpoints ordinary ones.
  [[nodiscard]] CheckpointEffects confirm(AllTrials trials, int trial);

  /// Takes a lost checkpoint from all trials that have it.
  [[nodiscard]] CheckpointEffects forget(AllTrials trials, CheckpointId id);

  /// Drops the checkpoints that the trial no longer needs. It keeps its latest until it has
  /// finished. A final state that has reached the disk replaces the checkpoint of the last report.
  [[nodiscard]] CheckpointEffects prune(AllTrials trials, int trial);

  /// Whether any trial has this checkpoint.
  bool contains(CheckpointId id) const { return holders_.contains(id); }

  bool is_writing(CheckpointId id) const { return writing_.contains(id); }

  /// Whether it is still on its way to the disk, or an unfinished trial would start from it.
  bool is_needed_soon(std::span<const TrialRecord> trials, CheckpointId id) const;

  /// How many trials have a checkpoint of their own on its way to the disk.
  std::size_t trials_writing() const;

 private:
  CheckpointEffects set_place(AllTrials trials, CheckpointId id, CheckpointRecord::Place place);
  void drop_unneeded(TrialRecord& trial, CheckpointEffects& effects);
  std::vector<bool> needed_checkpoints(const TrialRecord& trial) const;

  Objective objective_;
  int keep_;
  std::map<CheckpointId, std::set<int>> holders_;
  std::set<CheckpointId> writing_;
};

}  // namespace corral::detail
