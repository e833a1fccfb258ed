#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/environment.h"
#include "scheduler/placement/cpu_shares.h"

namespace corral::detail {

struct RankPlacement {
  std::optional<int> ordinal;  ///< Its CUDA device: its rank modulo the number of GPUs.
  CpuList cpus;                ///< To bind to. Empty leaves it unbound.
  int threads = 1;             ///< 0 sets no limit.
};

/// Where a group runs, and what its processes are told.
struct Placement {
  std::string node;  ///< As in Topology.
  bool simulated = false;
  std::vector<Gpu> gpus;  ///< By ordinal.
  std::string link;       ///< The weakest between two of them. Empty for fewer than two.
  std::vector<RankPlacement> ranks;
  Environment environment;  ///< The same for every rank, on top of the driver's.
  std::vector<std::string> warnings;

  /// The ordinal of each rank. Empty without GPUs.
  std::vector<int> ordinals() const;

  std::vector<GpuId> gpu_ids() const;
};

/// Whether the group does without NVLink on a node that has it, or else spans two sockets.
bool has_slow_link(const Topology& node, const GpuSet& gpus);

/// `cpus` has a list for each of `gpus`. Variables that are in `inherited` are the user's to set,
/// except those that name devices.
Placement lay_out(const Topology& node, const Resources& request, const GpuSet& gpus,
                  const std::vector<CpuList>& cpus, const Environment& inherited);

/// Throws InvalidInput unless a user may give a rank this variable.
void validate_variable(const std::string& name, const std::string& value);

/// The variables that set a rank's thread count, unless the user has set their own.
Environment thread_variables(int threads, const Environment& inherited);

}  // namespace corral::detail
