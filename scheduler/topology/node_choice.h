#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "scheduler/topology/topology.h"

namespace corral::detail {

/// The values of --simulate, --topology and --devices. With none set, the node is this machine.
struct NodeChoice {
  std::optional<int> simulate;
  std::filesystem::path topology;
  std::optional<std::string> devices;
};

/// Throws InvalidInput for a bad choice, and Error if the probe fails.
Topology load_topology(const NodeChoice& choice);

/// As `load_topology`, but before --devices has been applied: all that it could choose from.
Topology load_whole_node(const NodeChoice& choice);

/// The node with only the GPUs that `list` names, as --devices does. Throws InvalidInput.
Topology with_devices(Topology node, std::string_view list);

}  // namespace corral::detail
