#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/process/child.h"
#include "scheduler/placement/placement.h"

namespace corral::detail {

/// Identifies a process that makes or serves calls: the driver, or a rank.
using PeerId = std::uint64_t;

/// How long a stopped actor has to finish its call, run its destructor and deliver its own calls.
inline constexpr Seconds kGrace{5};

/// What the head knows of one group of ranks.
struct GroupStatus {
  enum class Phase : std::uint8_t { waiting, starting, running, restarting, ending, ended };
  enum class End : std::uint8_t { died, stopped, infeasible, timed_out };

  Phase phase = Phase::waiting;
  End end = End::died;  ///< Has a meaning only from `restarting` on.
  std::string detail;   ///< Why the group waits, or why it is restarting or has ended.
  std::string address;  ///< Each running rank listens at this address with its number appended.
  std::optional<Placement> placement;  ///< The latest placement, once the group has had one.
  std::optional<int> culprit;          ///< The rank whose death ended the group.
  ExitStatus culprit_exit;
  std::vector<PeerId> peers;  ///< The id of each rank, while the group runs.
  std::string node_loss;      ///< How the node was lost, if the latest ranks were lost with it.
  std::string gpu_fault;      ///< What is wrong with one of the latest ranks' GPUs, if anything.

  /// What the machine has done to the latest ranks that could make them fail, if anything.
  std::string machine_fault;

  /// Set while the group's GPUs are wanted back. Its work should pause once it has run this long.
  std::optional<Seconds> recall;
  bool others_wait = false;  ///< Another run may be next for its GPUs when its work has ended.
};

}  // namespace corral::detail
