#pragma once

#include <map>
#include <vector>

#include "tuning/plan/trial_record.h"

namespace corral::detail {

/// Trials that the policy has woken together, some as clones of checkpoints that are still on their
/// way to the disk.
///
/// A kill must undo such a round for all of its members or for none. If one lost its exploit when
/// the others had gone on, the round could not be decided again. So they train on at once, but
/// their records say that they may only when the last of those checkpoints is stored. Checkpoints
/// are written in order, so nothing that they do meanwhile reaches the disk sooner.
struct OpenRound {
  std::vector<CheckpointId> donors;
  std::map<int, double> cleared;  ///< For each member, what TrialRecord::cleared will then be.

  bool is_open() const { return !cleared.empty(); }
};

}  // namespace corral::detail
