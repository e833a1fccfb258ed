#include "corral/scheduler/placement/cpu_shares.h"

#include <algorithm>

namespace corral::detail {

CpuList slice_of(const CpuList& cpus, std::size_t index, std::size_t parts) {
  if (cpus.empty()) return {};
  const std::size_t first = index * cpus.size() / parts;
  const std::size_t last = std::max(first + 1, (index + 1) * cpus.size() / parts);
  return {cpus.begin() + static_cast<std::ptrdiff_t>(first),
          cpus.begin() + static_cast<std::ptrdiff_t>(last)};
}

CpuShares::CpuShares(const Topology& node) {
  std::vector<Gpu> all = node.gpus;
  all.insert(all.end(), node.hidden_gpus.begin(), node.hidden_gpus.end());
  for (const Gpu& gpu : node.gpus) {
    const std::size_t neighbours = std::ranges::count(all, gpu.cpus, &Gpu::cpus);
    const std::size_t before = std::ranges::count_if(all, [&](const Gpu& other) {
      return other.cpus == gpu.cpus &&
             std::pair(other.number, other.slice) < std::pair(gpu.number, gpu.slice);
    });
    shares_.push_back(slice_of(gpu.cpus, before, neighbours));
    CpuList& order = preferences_.emplace_back(shares_.back());
    // From the far end, so as to leave the shares of the next GPUs for last.
    order.insert(order.end(), gpu.cpus.rbegin(), gpu.cpus.rend());
    order.insert(order.end(), node.cpus.rbegin(), node.cpus.rend());
  }
}

std::vector<CpuList> CpuShares::shares_of(const GpuSet& gpus) const {
  std::vector<CpuList> shares;
  for (const std::size_t gpu : gpus) shares.push_back(shares_[gpu]);
  return shares;
}

std::vector<CpuList> CpuShares::reserve(const GpuSet& gpus, int count) {
  std::vector<CpuList> taken(gpus.size());
  for (int i = 0; i < count && !gpus.empty(); ++i) {
    const CpuList& order = preferences_[gpus[i % gpus.size()]];
    const auto free =
        std::ranges::find_if(order, [&](int cpu) { return !reserved_.contains(cpu); });
    if (free == order.end()) break;  // A topology file may not list all the CPUs.
    reserved_.insert(*free);
    taken[i % gpus.size()].push_back(*free);
  }
  return taken;
}

void CpuShares::release(const std::vector<CpuList>& reserved) {
  for (const CpuList& cpus : reserved) {
    for (const int cpu : cpus) reserved_.erase(cpu);
  }
}

}  // namespace corral::detail
