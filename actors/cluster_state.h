#pragma once

#include <functional>
#include <memory>

#include "corral/actors/cluster.h"
#include "corral/scheduler/topology/topology.h"

namespace corral::detail {

class Head;

/// What the copies of a Cluster share.
struct ClusterState {
  ClusterState();
  ClusterState(const ClusterState&) = delete;
  ClusterState& operator=(const ClusterState&) = delete;
  ~ClusterState();

  static ClusterState& of(const Cluster& cluster) { return *cluster.state_; }

  Nodes nodes;                    ///< The driver's only.
  std::unique_ptr<Head> head;     ///< Likewise.
  std::uint64_t store_bytes = 0;  ///< Likewise.
  std::shared_ptr<Endpoint> endpoint;
};

/// A cluster over all nodes of the Slurm allocation that this process is in, if it is in one.
/// `shared` is called only then, and gives the folder that the nodes must share, or an empty path.
std::optional<Cluster> cluster_on_allocation(const ClusterOptions& options,
                                             const std::function<std::filesystem::path()>& shared);

}  // namespace corral::detail
