#pragma once

#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "runtime/process/launch.h"
#include "scheduler/topology/gpu_health.h"
#include "scheduler/topology/topology.h"

/// The commands that the head sends to a Node, and the events that the Node sends back.

namespace corral::detail {

/// What the head must know of a node in order to place ranks on it.
struct NodeInfo {
  Topology topology;
  std::filesystem::path folder;  ///< A private folder on the node, for its sockets.
  int real_cpus = 0;             ///< The CPUs that ranks share if the topology is simulated.
};

inline Nodes topologies_of(const std::vector<NodeInfo>& nodes) {
  Nodes topologies;
  for (const NodeInfo& info : nodes) topologies.push_back(info.topology);
  return topologies;
}

struct NodeLaunch {
  Program program;
  std::vector<std::string> gpu_uuids;
  LaunchGroup group;
};

/// The group has failed. A rank that dies says as much by itself.
struct CheckGpusAtEnd {
  LaunchId id = 0;
};

using NodeCommand = std::variant<NodeLaunch, KillGroup, CheckGpusAtEnd>;

/// The group holds its GPUs' locks, and its ranks are starting.
struct LaunchAccepted {
  LaunchId id = 0;
};

/// Another run took one of its GPUs first. A GpuBusy has said which.
struct LaunchRefused {
  LaunchId id = 0;
};

struct GpuBusy {
  std::string uuid;
  std::string reason;  ///< Empty once it is free again.
};

/// The node's temporary folder had been deleted, and has been made again.
struct FolderRestored {};

/// The node's object store has been full for the first time, and has put a buffer on the disk.
struct Spilled {};

using NodeEvent = std::variant<LaunchAccepted, LaunchRefused, RankExited, GroupEnded, GpuBusy,
                               GpuFault, FolderRestored, Spilled>;

}  // namespace corral::detail
