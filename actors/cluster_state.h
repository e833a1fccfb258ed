#pragma once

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

  Topology topology;              ///< The driver's only.
  std::unique_ptr<Head> head;     ///< Likewise.
  std::uint64_t store_bytes = 0;  ///< Likewise.
  std::shared_ptr<Endpoint> endpoint;
};

}  // namespace corral::detail
