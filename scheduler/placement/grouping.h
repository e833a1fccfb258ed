#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "scheduler/placement/ranks.h"
#include "scheduler/topology/topology.h"

namespace corral::detail {

/// Positions in `Topology::gpus`, ascending.
using GpuSet = std::vector<std::size_t>;

/// Chooses `request.gpus` of the `free` GPUs, or nothing if no group meets the request.
///
/// It finds the best way to split all the free GPUs into groups of that size, and returns that
/// split's best group, so an early choice never strands a later one. Splits are compared by their
/// number of groups, then link scores, then pairs that share a NUMA node, then PCIe paths. Beyond
/// 16 free GPUs it grows the best group greedily instead.
///
/// A single GPU is the largest there is, and among those the one least linked to the other free
/// ones, which keeps good pairs whole.
std::optional<GpuSet> choose_group(const Topology& node, const GpuSet& free,
                                   const Resources& request);

/// Whether each GPU can reach each other one over NVLinks inside the group.
bool joined_by_nvlink(const Topology& node, const GpuSet& group);

}  // namespace corral::detail
