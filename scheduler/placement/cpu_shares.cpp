#include "scheduler/placement/cpu_shares.h"

#include <algorithm>
#include <map>
#include <span>

namespace corral::detail {
namespace {

/// The GPU's part of the CPUs near it, which it splits with the GPUs that are near the same ones.
CpuList near_share(const std::vector<Gpu>& gpus, std::size_t index) {
  const CpuList& near = gpus[index].cpus;
  return slice_of(near, std::ranges::count(std::span(gpus).first(index), near, &Gpu::cpus),
                  std::ranges::count(gpus, near, &Gpu::cpus));
}

/// Adds the CPUs that no share has, so that the shares come out as equal as they can. Neighbours in
/// the list of CPUs are neighbours in the machine, so each share gets a run of them, in the order
/// in which the shares lie there.
void add_remaining(const CpuList& cpus, std::vector<CpuList>& shares) {
  CpuList remaining = cpus;
  std::vector<std::size_t> sizes;
  std::multimap<std::ptrdiff_t, std::size_t> by_position;
  for (const CpuList& share : shares) {
    std::erase_if(remaining, [&](int cpu) { return std::ranges::count(share, cpu) > 0; });
    by_position.emplace(std::ranges::find_first_of(cpus, share) - cpus.begin(), sizes.size());
    sizes.push_back(share.size());
  }
  for (std::size_t i = 0; i < remaining.size(); ++i) ++*std::ranges::min_element(sizes);
  auto next = remaining.begin();
  for (const auto& [position, index] : by_position) {
    while (shares[index].size() < sizes[index]) shares[index].push_back(*next++);
  }
}

/// A share for each of `gpus`.
std::vector<CpuList> share_out(const CpuList& cpus, const std::vector<Gpu>& gpus) {
  // Such a GPU has no CPUs of its own nearby, as when a job was given none on the GPU's socket.
  const auto is_near_all = [&](const Gpu& gpu) { return gpu.cpus == cpus; };
  std::vector<CpuList> shares;
  for (std::size_t i = 0; i < gpus.size(); ++i) shares.push_back(near_share(gpus, i));
  if (std::ranges::all_of(gpus, is_near_all)) return shares;
  if (std::ranges::any_of(gpus, is_near_all)) {
    const std::size_t equal_part = cpus.size() / gpus.size();
    if (equal_part == 0) return shares;
    for (std::size_t i = 0; i < gpus.size(); ++i)
      shares[i].resize(is_near_all(gpus[i]) ? 0 : std::min(shares[i].size(), equal_part));
  }
  add_remaining(cpus, shares);
  return shares;
}

}  // namespace

CpuList slice_of(const CpuList& cpus, std::size_t index, std::size_t parts) {
  if (cpus.empty()) return {};
  const std::size_t first = index * cpus.size() / parts;
  const std::size_t last = std::max(first + 1, (index + 1) * cpus.size() / parts);
  return {cpus.begin() + static_cast<std::ptrdiff_t>(first),
          cpus.begin() + static_cast<std::ptrdiff_t>(last)};
}

CpuShares::CpuShares(const Topology& node) { change_to(node); }

void CpuShares::change_to(const Topology& node) {
  shares_.clear();
  preferences_.clear();
  std::vector<Gpu> all = node.all_gpus();
  std::ranges::sort(all, {}, [](const Gpu& gpu) { return std::pair(gpu.number, gpu.slice); });
  const std::vector<CpuList> shares = share_out(node.cpus, all);
  for (const Gpu& gpu : node.gpus) {
    shares_.push_back(shares[std::ranges::find(all, gpu) - all.begin()]);
    CpuList& order = preferences_.emplace_back(shares_.back());
    // Other CPUs are taken from the far end, which leaves the next GPUs' shares for last.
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
