#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/process/spawn.h"

/// What corral asks of Slurm: which nodes the job has, and a step on each.

namespace corral::detail {

struct AllocatedNode {
  std::string name;  ///< One, or a list such as n[1-4].
  int gpus = 0;

  bool operator==(const AllocatedNode&) const = default;
};

/// The nodes of the job, one by one. Empty outside Slurm, and in a step of srun's, which has been
/// given its share already. Throws InvalidInput if Slurm cannot be asked.
std::vector<AllocatedNode> current_allocation();

/// Reads one job's lists of nodes from `scontrol --details show job`.
std::vector<AllocatedNode> parse_allocation(std::string_view details, const std::string& job);

/// Runs `command` once on the node, with all that the job has there. One step over all nodes would
/// inherit the job's --gpus or --gpus-per-task, and so leave GPUs out.
Command srun_command(const AllocatedNode& node, const Command& command);

/// This process's, without the variables in which srun would find the job's own layout of tasks, or
/// options that clash with corral's.
Environment srun_environment();

}  // namespace corral::detail
