#pragma once

#include <map>
#include <set>
#include <vector>

#include "tuning/plan/events.h"

namespace corral::detail {

/// Keeps the trials' `saves`, and decides which checkpoints are written and which deleted. One
/// checkpoint may be a save of several trials, its author's and its clones', and it stays until the
/// last of them has no use for it.
class CheckpointLedger {
 public:
  /// It changes the saves in `trials`, and notes what follows in `decisions`.
  CheckpointLedger(std::vector<TrialRecord>& trials, Effects& decisions, Objective objective,
                   int keep);

  void add(TrialRecord& trial, CheckpointRecord save);

  /// Whether it is a save of any trial.
  bool contains(CheckpointId id) const { return holders_.contains(id); }

  /// Sends the trial's latest save to the disk, unless it is there or on its way.
  void persist(TrialRecord& trial);

  /// Returns the trials that hold it.
  std::set<int> mark_stored(CheckpointId id);

  /// Takes it from all trials.
  void forget(CheckpointId id);

  /// Drops the saves that the trial no longer needs. It keeps its latest until it has finished, and
  /// the `keep` latest and the best of those on disk. A final state that has reached the disk
  /// replaces the checkpoint of the last report.
  void prune(TrialRecord& trial);

  /// Whether it is still on its way to the disk, or an unfinished trial would start from it.
  bool is_wanted_at_hand(CheckpointId id) const;

  /// How many trials have a checkpoint of their own on its way to the disk.
  std::size_t trials_writing() const;

 private:
  void set_place(CheckpointId id, CheckpointRecord::Place place);
  std::vector<bool> needed_saves(const TrialRecord& trial) const;

  std::vector<TrialRecord>& trials_;
  Effects& decisions_;
  Objective objective_;
  int keep_;
  std::map<CheckpointId, std::set<int>> holders_;
  std::set<CheckpointId> writing_;
};

}  // namespace corral::detail
