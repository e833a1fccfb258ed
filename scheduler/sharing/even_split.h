#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "scheduler/sharing/run_claim.h"

namespace corral::detail {

/// How a node's GPUs would be split if every run could give them up at once.
struct EvenSplit {
  /// Some GPUs that a run is due and does not hold yet.
  struct Due {
    std::size_t run = 0;
    int gpus = 0;
  };

  std::vector<int> shares;  ///< For each run.
  std::vector<Due> queue;   ///< In the order in which free GPUs go to them.

  /// The runs that hold nothing and have found no room behind earlier ones. Their turn is next.
  std::vector<std::size_t> next;
};

/// Splits the GPUs evenly between users, and each user's between that user's runs. What one does
/// not want or cannot use goes to the others. This is max-min fairness, found by progressive
/// filling (Bertsekas and Gallager, Data Networks, 6.5.2) in steps of each run's group size.
///
/// Where there are too few GPUs for every run to have one group, runs take turns: one that holds
/// nothing goes before those that hold some, and the one that has waited for longest goes first. So
/// a large request is not starved by small ones. The result does not depend on the order of `runs`.
EvenSplit split_evenly(std::span<const RunClaim> runs, double now);

}  // namespace corral::detail
