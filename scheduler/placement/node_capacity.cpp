#include "scheduler/placement/node_capacity.h"

#include <algorithm>
#include <functional>
#include <utility>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "scheduler/placement/feasibility.h"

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
    : topology_(std::move(topology)),
      index_(index),
      cpu_shares_(topology_),
      gpus_(topology_.gpus.size()) {}

NodeCapacity::Room NodeCapacity::room() const {
  return {std::ranges::count_if(gpus_, &GpuState::free),
          topology_.cpu_capacity.value_or(0) - cpus_leased_};
}

std::optional<GpuSet> NodeCapacity::offer(const Resources& request,
                                          const std::vector<GpuId>& avoided) const {
  if (room().gpus < request.gpus || !has_cpus_for(request) || !has_memory_for(request))
    return std::nullopt;
  const GpuSet free = without(positions_where(gpus_, std::mem_fn(&GpuState::free)), avoided);
  GpuSet trusted = free;
  if (std::erase_if(trusted, [&](std::size_t i) { return gpus_[i].latest_lease_failed; }) > 0) {
    std::optional<GpuSet> group = choose_group(topology_, trusted, request);
    if (group && !has_slow_link(topology_, *group)) return group;
  }
  return choose_group(topology_, free, request);
}

bool NodeCapacity::can_do_without(const Resources& request,
                                  const std::vector<GpuId>& avoided) const {
  const auto is_ours = [](const GpuState& gpu) { return gpu.busy.empty() && !gpu.set_aside(); };
  return !why_never(topology_, without(positions_where(gpus_, is_ours), avoided), request);
}

std::string NodeCapacity::why_no_offer(const Resources& request) const {
  const auto [free_gpus, free_cpus] = room();
  if (!has_cpus_for(request)) {
    return fmt::format("needs {}, and {} of {} are free", count_of(request.cpus.value_or(0), "CPU"),
                       free_cpus, free_cpus + cpus_leased_);
  }
  if (!has_memory_for(request)) {
    return fmt::format("needs {} of memory, and {} is free", format_bytes(request.memory_bytes),
                       format_bytes(topology_.memory_bytes.value_or(0) - memory_leased_bytes_));
  }
  std::string reason = fmt::format("needs {}, and {} of {} are free", count_of(request.gpus, "GPU"),
                                   free_gpus, gpus_.size());
  if (free_gpus >= request.gpus)
    reason += ", but too few of those have the model, memory or NVLinks asked for";
  for (std::size_t i = 0; i < gpus_.size(); ++i) {
    const std::string obstacle = gpus_[i].set_aside() ? "is set aside" : gpus_[i].busy;
    if (!gpus_[i].leased && !obstacle.empty())
      reason += fmt::format("; GPU {} {}", topology_.gpus[i].name(), obstacle);
  }
  return reason;
}

std::optional<std::string> NodeCapacity::refusal_of(const Resources& request) const {
  const GpuSet usable = positions_where(gpus_, std::not_fn(&GpuState::set_aside));
  std::optional<std::string> reason = why_never(topology_, usable, request);
  for (std::size_t i = 0; reason && i < gpus_.size(); ++i) {
    if (gpus_[i].set_aside())
      *reason +=
          fmt::format("\n  GPU {} is set aside: it {}.", topology_.gpus[i].name(), gpus_[i].fault);
  }
  return reason;
}

Lease NodeCapacity::grant(const Resources& request, GpuSet offered, const Environment& inherited) {
  const int cpus = request.cpus.value_or(0);
  Lease lease;
  lease.node_ = index_;
  lease.request_ = request;
  lease.gpus_ = std::move(offered);
  lease.reserved_cpus_ = cpu_shares_.reserve(lease.gpus_, cpus);
  lease.placement_ =
      lay_out(topology_, request, lease.gpus_,
              cpus > 0 ? lease.reserved_cpus_ : cpu_shares_.shares_of(lease.gpus_), inherited);
  for (const std::size_t position : lease.gpus_) {
    invariant(!std::exchange(gpus_[position].leased, true), "no GPU is in two leases");
  }
  cpus_leased_ += cpus;
  memory_leased_bytes_ += request.memory_bytes;
  return lease;
}

void NodeCapacity::release(Lease lease, bool failed) {
  for (const std::size_t position : std::exchange(lease.gpus_, {})) {
    invariant(std::exchange(gpus_[position].leased, false), "a released GPU was leased");
    gpus_[position].latest_lease_failed = failed;
  }
  cpu_shares_.release(lease.reserved_cpus_);
  cpus_leased_ -= lease.request_.cpus.value_or(0);
  memory_leased_bytes_ -= lease.request_.memory_bytes;
}

void NodeCapacity::set_busy(const std::string& uuid, std::string reason) {
  state_of(uuid).busy = std::move(reason);
}

bool NodeCapacity::set_aside(const GpuFault& fault) {
  GpuState& state = state_of(fault.uuid);
  if (state.set_aside()) return false;
  state.fault = fault.description;
  if (fault.kind != GpuFault::Kind::gone) return true;
  // CUDA no longer counts a lost GPU in new processes, so the GPUs after it move down by one. If a
  // driver does otherwise, the ranks notice the wrong UUIDs and refuse to run.
  const int number = std::ranges::find(topology_.gpus, fault.uuid, &Gpu::uuid)->number;
  for (Gpu& gpu : topology_.gpus) {
    if (gpu.number > number) gpu.cuda_index = gpu.cuda_index.value_or(gpu.number) - 1;
  }
  return true;
}

bool NodeCapacity::has_set_aside() const {
  return std::ranges::any_of(gpus_, &GpuState::set_aside);
}

std::vector<Gpu> NodeCapacity::idle_gpus() const {
  std::vector<Gpu> idle;
  for (std::size_t i = 0; i < gpus_.size(); ++i) {
    if (!gpus_[i].leased) idle.push_back(topology_.gpus[i]);
  }
  return idle;
}

NodeCapacity::GpuState& NodeCapacity::state_of(const std::string& uuid) {
  const auto found = std::ranges::find(topology_.gpus, uuid, &Gpu::uuid);
  invariant(found != topology_.gpus.end(), "only the node's GPUs are named");
  return gpus_[found - topology_.gpus.begin()];
}

GpuSet NodeCapacity::without(GpuSet gpus, const std::vector<GpuId>& avoided) const {
  for (const GpuId& id : avoided) {
    if (id.node == topology_.name)
      std::erase_if(gpus, [&](std::size_t i) { return topology_.gpus[i].uuid == id.uuid; });
  }
  return gpus;
}

bool NodeCapacity::has_cpus_for(const Resources& request) const {
  return !topology_.cpu_capacity ||
         cpus_leased_ + request.cpus.value_or(0) <= *topology_.cpu_capacity;
}

bool NodeCapacity::has_memory_for(const Resources& request) const {
  return !topology_.memory_bytes ||
         request.memory_bytes <= *topology_.memory_bytes - memory_leased_bytes_;
}

}  // namespace corral::detail
