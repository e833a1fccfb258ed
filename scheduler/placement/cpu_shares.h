#pragma once

#include <set>
#include <vector>

#include "scheduler/placement/grouping.h"

namespace corral::detail {

using CpuList = std::vector<int>;

/// Part `index` of `parts` nearly equal ones. If there are too few CPUs, parts share them.
CpuList slice_of(const CpuList& cpus, std::size_t index, std::size_t parts);

/// Decides which CPUs go with which GPUs. Each GPU has a fixed share: a part of the CPUs near it,
/// and of those that are near no GPU.
class CpuShares {
 public:
  explicit CpuShares(const Topology& node);

  /// The shares of `gpus`, in their order.
  std::vector<CpuList> shares_of(const GpuSet& gpus) const;

  /// Reserves `count` CPUs, spread evenly over `gpus`: from each one's share, then near it, then
  /// anywhere. Returns those for each GPU, in their order.
  std::vector<CpuList> reserve(const GpuSet& gpus, int count);
  void release(const std::vector<CpuList>& reserved);

  /// Goes on with other GPUs of the same node. The CPUs that are reserved stay so.
  void change_to(const Topology& node);

 private:
  std::vector<CpuList> shares_;
  std::vector<CpuList> preferences_;
  std::set<int> reserved_;
};

}  // namespace corral::detail
