#include "scheduler/placement/node_capacity.h"

#include <algorithm>
#include <functional>
#include <utility>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "scheduler/placement/feasibility.h"
#include "scheduler/placement/gpu_share.h"

namespace corral::detail {
namespace {

template <class States, class Predicate>
GpuSet positions_where(const States& states, Predicate wanted) {
  GpuSet positions;
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (wanted(states[i])) positions.push_back(i);
  }
  return positions;
}

}  // namespace

NodeCapacity::NodeCapacity(Topology topology, std::size_t index)
    : topology_(std::move(topology)), index_(index), cpu_shares_(topology_) {
  for (const Gpu& gpu : topology_.gpus) gpus_.push_back({.uuid = gpu.uuid});
  for (const Gpu& gpu : topology_.hidden_gpus)
    gpus_.push_back({.uuid = gpu.uuid, .left_out = true});
}

NodeCapacity::Room NodeCapacity::room() const {
  return {std::ranges::count_if(gpus_, &GpuState::free),
          topology_.cpu_capacity.value_or(0) - cpus_leased_};
}

bool NodeCapacity::has_host_room_for(const Resources& request) const {
  return has_cpus_for(request) && has_memory_for(request);
}

std::optional<GpuSet> NodeCapacity::offer(const Resources& request,
                                          const std::vector<GpuId>& avoided) const {
  if (!has_host_room_for(request)) return std::nullopt;
  if (std::optional<GpuSet> group = offer_free(request, avoided)) return group;
  return shares_gpu(request) ? offer_leased(request, avoided) : std::nullopt;
}

std::optional<GpuSet> NodeCapacity::offer_free(const Resources& request,
                                               const std::vector<GpuId>& avoided) const {
  if (room().gpus < request.gpus || !may_take(request.gpus)) return std::nullopt;
  const GpuSet free = without(positions_where(gpus_, std::mem_fn(&GpuState::free)), avoided);
  GpuSet trusted = free;
  if (std::erase_if(trusted, [&](std::size_t i) { return gpus_[i].latest_lease_failed; }) > 0) {
    std::optional<GpuSet> group = choose_group(topology_, trusted, request);
    if (group && !has_slow_link(topology_, *group)) return group;
  }
  return choose_group(topology_, free, request);
}

std::optional<GpuSet> NodeCapacity::offer_leased(const Resources& request,
                                                 const std::vector<GpuId>& avoided) const {
  const auto has_room = [&](const GpuState& gpu) {
    return gpu.open() && gpu.leases > 0 && (!most_leases_ || gpu.leases < *most_leases_) &&
           gpu.parts + parts_of(request) <= kPartsOfAGpu;
  };
  GpuSet candidates = without(positions_where(gpus_, has_room), avoided);
  std::ranges::stable_sort(
      candidates, {}, [&](std::size_t i) { return std::pair(gpus_[i].leases, gpus_[i].parts); });
  for (const std::size_t position : candidates) {
    if (auto group = choose_group(topology_, {position}, request)) return group;
  }
  return std::nullopt;
}

bool NodeCapacity::can_do_without(const Resources& request,
                                  const std::vector<GpuId>& avoided) const {
  const GpuSet ours = positions_where(gpus_, std::mem_fn(&GpuState::open));
  return !why_never(topology_, without(ours, avoided), request);
}

std::string NodeCapacity::why_no_offer(const Resources& request) const {
  const auto [free_gpus, free_cpus] = room();
  if (!has_cpus_for(request)) {
    return fmt::format("needs {}, and {} of {} are free", count_of(request.cpus.value_or(0), "CPU"),
                       free_cpus, free_cpus + cpus_leased_);
  }
  if (!has_memory_for(request)) {
    return fmt::format("needs {} of memory, and {} is free", format_bytes(request.memory_bytes),
                       format_bytes(free_memory_bytes()));
  }
  const auto chosen = std::ranges::count(gpus_, false, &GpuState::left_out);
  std::string reason =
      shares_gpu(request)
          ? fmt::format("needs {:.2g} of a GPU, and none has room for it", request.gpu_share)
          : fmt::format("needs {}, and {} of {} are free", count_of(request.gpus, "GPU"), free_gpus,
                        chosen);
  if (free_gpus >= request.gpus && !may_take(request.gpus)) {
    reason += ", but this run has its share of the node";
  } else if (free_gpus >= request.gpus) {
    reason += ", but too few of those have the model, memory or NVLinks asked for";
  }
  return reason + obstacles();
}

/// What keeps GPUs that no lease holds from being free. Each obstacle is named once.
std::string NodeCapacity::obstacles() const {
  std::vector<std::pair<std::string, std::vector<Gpu>>> found;
  for (std::size_t i = 0; i < topology_.gpus.size(); ++i) {
    const GpuState& gpu = gpus_[i];
    if (gpu.left_out || gpu.leases > 0 || gpu.free()) continue;
    std::string obstacle = gpu.withheld.empty() ? gpu.busy : gpu.withheld;
    if (gpu.set_aside()) obstacle = "is set aside";
    auto same = std::ranges::find(found, obstacle, [](const auto& entry) { return entry.first; });
    if (same == found.end()) same = found.insert(same, {obstacle, {}});
    same->second.push_back(topology_.gpus[i]);
  }
  std::string text;
  for (const auto& [obstacle, gpus] : found)
    text += fmt::format("; {} {}", each_of(gpus), obstacle);
  return text;
}

std::optional<std::string> NodeCapacity::refusal_of(const Resources& request) const {
  const GpuSet usable = positions_where(gpus_, std::mem_fn(&GpuState::usable));
  std::optional<std::string> reason = why_never(topology_, usable, request);
  for (std::size_t i = 0; reason && i < topology_.gpus.size(); ++i) {
    if (gpus_[i].set_aside())
      *reason +=
          fmt::format("\n  GPU {} is set aside: it {}.", topology_.gpus[i].name(), gpus_[i].fault);
  }
  return reason;
}

Lease NodeCapacity::grant(const Resources& request, const GpuSet& offered,
                          const Environment& inherited) {
  const int cpus = request.cpus.value_or(0);
  Lease lease;
  lease.node_ = index_;
  lease.request_ = request;
  lease.reserved_cpus_ = cpu_shares_.reserve(offered, cpus);
  lease.placement_ =
      lay_out(topology_, request, offered,
              cpus > 0 ? lease.reserved_cpus_ : cpu_shares_.shares_of(offered), inherited);
  for (const std::size_t position : offered) {
    ++gpus_[position].leases;
    gpus_[position].parts += parts_of(request);
    invariant(gpus_[position].parts <= kPartsOfAGpu, "no GPU is overbooked");
  }
  cpus_leased_ += cpus;
  memory_leased_bytes_ += request.memory_bytes;
  return lease;
}

void NodeCapacity::release(Lease lease, bool failed) {
  for (const Gpu& gpu : std::exchange(lease.placement_.gpus, {})) {
    GpuState& state = gpus_[position_of(gpu.uuid)];
    invariant(state.leases-- > 0, "a released GPU was leased");
    state.parts -= parts_of(lease.request_);
    state.latest_lease_failed = failed;
  }
  cpu_shares_.release(lease.reserved_cpus_);
  cpus_leased_ -= lease.request_.cpus.value_or(0);
  memory_leased_bytes_ -= lease.request_.memory_bytes;
}

void NodeCapacity::shrink(Lease& lease, double gpu_share, std::uint64_t memory_bytes) {
  Resources& request = lease.request_;
  invariant(request.gpus == 1 && gpu_share <= request.gpu_share, "only a share of one GPU shrinks");
  GpuState& state = gpus_[position_of(lease.placement_.gpus[0].uuid)];
  state.parts -= parts_of(request);
  memory_leased_bytes_ -= request.memory_bytes;
  lease.placement_.gpu_share = request.gpu_share = gpu_share;
  request.memory_bytes = memory_bytes;
  state.parts += parts_of(request);
  memory_leased_bytes_ += request.memory_bytes;
}

void NodeCapacity::allow(const Allowance& allowance) {
  most_gpus_ = allowance.most_gpus;
  for (GpuState& gpu : gpus_) {
    const auto found = allowance.withheld.find(gpu.uuid);
    gpu.withheld = found == allowance.withheld.end() ? "" : found->second;
  }
}

void NodeCapacity::choose_devices(Topology whole, const std::vector<Gpu>& chosen) {
  std::vector<GpuState> states;
  for (Gpu& gpu : whole.gpus) {
    const std::size_t position = position_of(gpu.uuid);
    const std::size_t shown = topology_.gpus.size();
    // CUDA's numbers may have changed since discovery.
    gpu = position < shown ? topology_.gpus[position] : topology_.hidden_gpus[position - shown];
    states.emplace_back(gpus_[position]).left_out =
        std::ranges::count(chosen, gpu.uuid, &Gpu::uuid) == 0;
  }
  gpus_ = std::move(states);
  topology_ = std::move(whole);
  cpu_shares_.change_to(topology_);
}

void NodeCapacity::set_busy(const std::string& uuid, std::string reason) {
  gpus_[position_of(uuid)].busy = std::move(reason);
}

bool NodeCapacity::set_aside(const GpuFault& fault) {
  GpuState& state = gpus_[position_of(fault.uuid)];
  if (state.set_aside()) return false;
  state.fault = fault.description;
  if (fault.kind != GpuFault::Kind::gone) return true;
  // CUDA no longer counts a lost GPU in new processes, so the GPUs after it move down by one. If a
  // driver does otherwise, the ranks notice the wrong UUIDs and refuse to run.
  const std::vector<Gpu> all = topology_.all_gpus();
  const int number = std::ranges::find(all, fault.uuid, &Gpu::uuid)->number;
  for (std::vector<Gpu>* gpus : {&topology_.gpus, &topology_.hidden_gpus}) {
    for (Gpu& gpu : *gpus) {
      if (gpu.number > number) gpu.cuda_index = gpu.cuda_index.value_or(gpu.number) - 1;
    }
  }
  return true;
}

bool NodeCapacity::has_set_aside() const {
  return std::ranges::any_of(gpus_, &GpuState::set_aside);
}

std::vector<Gpu> NodeCapacity::idle_gpus() const {
  std::vector<Gpu> idle;
  for (std::size_t i = 0; i < topology_.gpus.size(); ++i) {
    if (gpus_[i].leases == 0) idle.push_back(topology_.gpus[i]);
  }
  return idle;
}

std::size_t NodeCapacity::position_of(const std::string& uuid) const {
  const auto found = std::ranges::find(gpus_, uuid, &GpuState::uuid);
  invariant(found != gpus_.end(), "only the node's GPUs are named");
  return found - gpus_.begin();
}

GpuSet NodeCapacity::without(GpuSet gpus, const std::vector<GpuId>& avoided) const {
  for (const GpuId& id : avoided) {
    if (id.node == topology_.name)
      std::erase_if(gpus, [&](std::size_t i) { return topology_.gpus[i].uuid == id.uuid; });
  }
  return gpus;
}

bool NodeCapacity::may_take(int gpus) const {
  const auto is_leased = [](const GpuState& gpu) { return gpu.leases > 0; };
  return gpus == 0 || !most_gpus_ || std::ranges::count_if(gpus_, is_leased) + gpus <= *most_gpus_;
}

bool NodeCapacity::has_cpus_for(const Resources& request) const {
  return !topology_.cpu_capacity ||
         cpus_leased_ + request.cpus.value_or(0) <= *topology_.cpu_capacity;
}

bool NodeCapacity::has_memory_for(const Resources& request) const {
  return !topology_.memory_bytes || request.memory_bytes <= free_memory_bytes();
}

/// Leases that have been measured may turn out to take more than there is.
std::uint64_t NodeCapacity::free_memory_bytes() const {
  const std::uint64_t all_bytes = topology_.memory_bytes.value_or(0);
  return all_bytes - std::min(all_bytes, memory_leased_bytes_);
}

}  // namespace corral::detail
