#pragma once

#include <functional>
#include <memory>

#include "actors/driver.h"
#include "corral/cluster.h"
#include "scheduler/topology/topology.h"

namespace corral::detail {

class Head;

/// What the copies of a Cluster share.
struct ClusterState {
  ClusterState();
  ClusterState(const ClusterState&) = delete;
  ClusterState& operator=(const ClusterState&) = delete;
  ~ClusterState();

  static ClusterState& of(const Cluster& cluster) { return *cluster.state_; }

  Nodes nodes;                         ///< The driver's only.
  std::unique_ptr<Head> head;          ///< Likewise.
  std::uint64_t store_bytes = 0;       ///< Likewise.
  std::optional<Topology> whole_node;  ///< As in HeadOptions.
  std::shared_ptr<Endpoint> endpoint;
};

}  // namespace corral::detail
