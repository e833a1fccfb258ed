#pragma once

#include "scheduler/topology/topology.h"

namespace corral::detail {

/// The GPUs that CUDA shows this process, joined to NVML by UUID and to hwloc by PCI address, never
/// by index. This initialises CUDA: only the probe calls it.
Topology discover_topology();

}  // namespace corral::detail
