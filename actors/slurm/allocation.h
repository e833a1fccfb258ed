#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/environment.h"

/// The parts of `current_allocation` that can be tested without Slurm.

namespace corral::detail {

struct AllocatedNode {
  std::string name;  ///< One node's name, or a list such as n[1-4].
  int gpus = 0;      ///< On each node.

  bool operator==(const AllocatedNode&) const = default;
};

/// Reads one job's lists of nodes from the output of `scontrol --details show job`.
std::vector<AllocatedNode> parse_allocation(std::string_view details, const std::string& job);

/// Returns this process's environment, without the variables in which srun would find the job's own
/// layout of tasks, or options that clash with corral's.
Environment srun_environment();

}  // namespace corral::detail
