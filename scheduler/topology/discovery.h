#pragma once

#include <string_view>

#include "scheduler/topology/topology.h"

namespace corral::detail {

/// The GPUs that CUDA shows this process, joined to NVML by UUID and to hwloc by PCI address, never
/// by index. This initialises CUDA: only the probe calls it.
/// If CUDA_VISIBLE_DEVICES hides every GPU, the note that says so ends with `gpu_advice`.
Topology discover_topology(std::string_view gpu_advice);

}  // namespace corral::detail
