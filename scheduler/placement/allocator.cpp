#include "corral/scheduler/placement/allocator.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include <fmt/core.h>

#include "corral/runtime/error.h"
#include "corral/runtime/text.h"
#include "corral/scheduler/placement/feasibility.h"

namespace corral::detail {
namespace {

using Kinds = std::bitset<3>;

Kinds kinds_wanted_by(const Resources& request) {
  return Kinds()
      .set(0, request.gpus > 0)
      .set(1, request.cpus.value_or(0) > 0)
      .set(2, request.memory_bytes > 0);
}

template <class States, class Predicate>
GpuSet positions_where(const States& states, Predicate wanted) {
  GpuSet positions;
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (wanted(states[i])) positions.push_back(i);
  }
  return positions;
}

}  // namespace

Allocator::Allocator(Topology node, Environment inherited)
    : node_(std::move(node)),
      inherited_(std::move(inherited)),
      cpu_shares_(node_),
      gpus_(node_.gpus.size()) {}

void Allocator::check(const Resources& request) const {
  validate(request);
  if (const auto reason = refusal_of(request)) throw Infeasible(*reason);
}

void Allocator::submit(RequestId id, const Resources& request, bool front) {
  queue_.insert(front ? queue_.begin() : queue_.end(), {id, request, ""});
}

void Allocator::withdraw(RequestId id) {
  std::erase_if(queue_, [id](const Waiter& waiter) { return waiter.id == id; });
}

void Allocator::release(Lease lease) {
  for (const std::size_t position : std::exchange(lease.gpus_, {})) {
    invariant(std::exchange(gpus_[position].leased, false), "a released GPU was leased");
  }
  cpu_shares_.release(lease.reserved_cpus_);
  cpus_leased_ -= lease.request_.cpus.value_or(0);
  memory_leased_bytes_ -= lease.request_.memory_bytes;
}

std::vector<Allocator::Decision> Allocator::decide() {
  std::vector<Decision> decisions;
  Kinds awaited;
  for (auto waiter = queue_.begin(); waiter != queue_.end();) {
    const Kinds wanted = kinds_wanted_by(waiter->request);
    auto outcome = (wanted & awaited).any()
                       ? Wait{"an earlier request for the same resources goes first"}
                       : try_grant(waiter->request);
    const Wait* wait = std::get_if<Wait>(&outcome);
    if (wait == nullptr) {
      decisions.push_back({waiter->id, std::move(outcome)});
      waiter = queue_.erase(waiter);
      continue;
    }
    if (std::exchange(waiter->reason, wait->reason) != wait->reason)
      decisions.push_back({waiter->id, *wait});
    awaited |= wanted;
    ++waiter;
  }
  return decisions;
}

void Allocator::set_busy(const std::string& uuid, std::string reason) {
  state_of(uuid).busy = std::move(reason);
}

bool Allocator::record_hardware_error(const std::string& uuid) {
  return ++state_of(uuid).hardware_errors == kMostHardwareErrors;
}

std::vector<Gpu> Allocator::idle_gpus() const {
  std::vector<Gpu> idle;
  for (std::size_t i = 0; i < gpus_.size(); ++i) {
    if (!gpus_[i].leased) idle.push_back(node_.gpus[i]);
  }
  return idle;
}

Allocator::GpuState& Allocator::state_of(const std::string& uuid) {
  const auto found = std::ranges::find(node_.gpus, uuid, &Gpu::uuid);
  invariant(found != node_.gpus.end(), "only the node's GPUs are named");
  return gpus_[found - node_.gpus.begin()];
}

std::optional<std::string> Allocator::refusal_of(const Resources& request) const {
  const GpuSet usable =
      positions_where(gpus_, [](const GpuState& gpu) { return !gpu.set_aside(); });
  std::optional<std::string> reason = why_never(node_, usable, request);
  for (std::size_t i = 0; reason && i < gpus_.size(); ++i) {
    if (gpus_[i].set_aside())
      *reason +=
          fmt::format("\n  GPU {} is set aside after hardware errors.", node_.gpus[i].name());
  }
  return reason;
}

std::variant<Lease, Allocator::Wait, Allocator::Refusal> Allocator::try_grant(
    const Resources& request) {
  const int cpus = request.cpus.value_or(0);
  if (node_.cpu_capacity && cpus_leased_ + cpus > *node_.cpu_capacity) {
    return Wait{fmt::format("needs {}, and {} of {} are free", count_of(cpus, "CPU"),
                            *node_.cpu_capacity - cpus_leased_, *node_.cpu_capacity)};
  }
  if (node_.memory_bytes && request.memory_bytes > *node_.memory_bytes - memory_leased_bytes_) {
    return Wait{fmt::format("needs {} of memory, and {} is free",
                            format_bytes(request.memory_bytes),
                            format_bytes(*node_.memory_bytes - memory_leased_bytes_))};
  }
  const GpuSet free = positions_where(gpus_, [](const GpuState& gpu) { return gpu.free(); });
  std::optional<GpuSet> group = choose_group(node_, free, request);
  if (!group) {
    const auto refusal =
        std::ranges::any_of(gpus_, &GpuState::set_aside) ? refusal_of(request) : std::nullopt;
    if (refusal) return Refusal{*refusal};
    return Wait{why_no_group(request, free)};
  }

  Lease lease;
  lease.request_ = request;
  lease.gpus_ = std::move(*group);
  lease.reserved_cpus_ = cpu_shares_.reserve(lease.gpus_, cpus);
  lease.placement_ =
      lay_out(node_, request, lease.gpus_,
              cpus > 0 ? lease.reserved_cpus_ : cpu_shares_.shares_of(lease.gpus_), inherited_);
  for (const std::size_t position : lease.gpus_) {
    invariant(!std::exchange(gpus_[position].leased, true), "no GPU is in two leases");
  }
  cpus_leased_ += cpus;
  memory_leased_bytes_ += request.memory_bytes;
  return lease;
}

std::string Allocator::why_no_group(const Resources& request, const GpuSet& free) const {
  std::string reason = fmt::format("needs {}, and {} of {} are free", count_of(request.gpus, "GPU"),
                                   free.size(), gpus_.size());
  if (std::ssize(free) >= request.gpus)
    reason += ", but too few of those have the model, memory or NVLinks asked for";
  for (std::size_t i = 0; i < gpus_.size(); ++i) {
    const std::string obstacle =
        gpus_[i].set_aside() ? "is set aside after hardware errors" : gpus_[i].busy;
    if (!gpus_[i].leased && !obstacle.empty())
      reason += fmt::format("; GPU {} {}", node_.gpus[i].name(), obstacle);
  }
  return reason;
}

}  // namespace corral::detail
