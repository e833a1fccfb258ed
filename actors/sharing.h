#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "corral/cluster.h"
#include "runtime/fd.h"
#include "scheduler/placement/placement.h"
#include "scheduler/sharing/run_claim.h"

/// What the layers above may ask about the other users of this machine, with no cluster.

namespace corral::detail {

/// `corral exec` names a private folder in this. Runs inside its command lock and queue there,
/// since in the machine's own queue they would wait for the very lease that they run under.
inline constexpr const char* kLeaseFolderVariable = "CORRAL_LEASE_DIR";

/// Where the locks on real GPUs are kept.
std::filesystem::path gpu_lock_folder();

/// Who uses a node's GPUs at one moment.
struct NodeUse {
  std::vector<RunClaim> runs;
  std::map<std::string, std::string> busy;  ///< Why each GPU that is not free is not, by UUID.
  std::vector<std::string> locked;          ///< The UUIDs of those whose locks are held.
};

/// Throws InvalidInput if the GPUs' locks cannot be used.
NodeUse use_of(const Topology& node, std::uint64_t busy_bytes);

/// GPUs that are this process's for as long as any copy of `locks` is open.
struct HeldGpus {
  Placement placement;
  std::vector<Fd> locks;
};

/// Waits in the node's queue for one lease, and calls `use` with it on this thread. Meanwhile
/// another thread keeps the run's place. `on_wait` is told of each new reason for waiting. Throws
/// InvalidInput or Infeasible if the request could never be granted.
void with_leased_gpus(const ClusterOptions& options, const Resources& request,
                      const std::string& name,
                      const std::function<void(const std::string&)>& on_wait,
                      const std::function<void(const HeldGpus&)>& use);

}  // namespace corral::detail
