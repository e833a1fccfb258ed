#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/environment.h"
#include "scheduler/placement/cpu_shares.h"

namespace corral::detail {

struct RankPlacement {
  std::optional<int> ordinal;  ///< The rank's CUDA device: rank modulo the number of GPUs.
  CpuList cpus;                ///< The CPUs to bind the rank to. Empty leaves it unbound.
  int threads = 1;             ///< 0 sets no limit.
};

/// Where a group runs, and what its processes are told.
struct Placement {
  std::string node;  ///< The node's `Topology::name`.
  bool simulated = false;
  std::vector<Gpu> gpus;  ///< By ordinal.
  std::string link;       ///< The weakest link between two of the GPUs, if there are two.
  std::vector<RankPlacement> ranks;
  Environment environment;  ///< The same for every rank, on top of the driver's.
  std::vector<std::string> warnings;
  double gpu_share = 1;

  /// The ordinal of each rank. Empty without GPUs.
  std::vector<int> ordinals() const;

  std::vector<GpuId> gpu_ids() const;
};

/// Whether the group is not joined by NVLink on a node that has NVLink, or spans two sockets on a
/// node that has none.
bool has_slow_link(const Topology& node, const GpuSet& gpus);

/// Assigns each rank its GPU, CPUs and threads, and builds the group's environment. `cpus` has a
/// list for each of `gpus`. A variable in `inherited` keeps the user's value, unless it names
/// devices.
Placement lay_out(const Topology& node, const Resources& request, const GpuSet& gpus,
                  const std::vector<CpuList>& cpus, const Environment& inherited);

/// Changes a simulated node's placement into what this machine can carry out. The ranks share its
/// `real_cpus`, unbound, and are shown none of its GPUs.
void fit_to_machine(Placement& placement, const Topology& node, int real_cpus,
                    const Resources& request, const Environment& inherited);

/// The value of CORRAL_DEVICE for a rank: "cuda:1", or "cpu".
std::string device_of(const Placement& placement, int rank);

/// Throws InvalidInput unless a user may give a rank this variable.
void validate_variable(const std::string& name, const std::string& value);

/// The variables that set a rank's thread count, unless the user has set their own.
Environment thread_variables(int threads, const Environment& inherited);

}  // namespace corral::detail
