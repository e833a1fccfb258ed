#include "scheduler/sharing/fair_share.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace corral::detail {
namespace {

/// A GPU that another run has let go still looks busy until the next reading of its lock and
/// memory.
constexpr double kSecondsToLookFree = 3;

/// A run that must give all its GPUs back stays this many times longer, as runs that take turns
/// would otherwise spend much of their time on pausing.
constexpr int kStaysInATurn = 10;

}  // namespace

std::vector<Allocator::Decision> FairShare::decide(Allocator& allocator, double now) {
  limit(allocator, now);
  std::vector<Allocator::Decision> decisions = allocator.decide();
  const auto leaves_queue = [](const Allocator::Decision& decision) {
    return !std::holds_alternative<Allocator::Wait>(decision.outcome);
  };
  if (std::ranges::any_of(decisions, leaves_queue)) {
    extra_choice_ = 0;
    limit(allocator, now);
  }
  return decisions;
}

std::optional<Seconds> FairShare::recall_of(const std::vector<Gpu>& gpus) const {
  const auto is_recalled = [&](const Gpu& gpu) { return allotment_.recalled.contains(gpu.uuid); };
  if (std::ranges::none_of(gpus, is_recalled)) return std::nullopt;
  return allotment_.share > 0 ? min_stay_ : min_stay_ * kStaysInATurn;
}

bool FairShare::others_wait() const {
  return !claim_.keeps && std::ranges::any_of(others_, [&](const RunClaim& other) {
    return other.waits() && other.competes_with(claim_);
  });
}

void FairShare::limit(Allocator& allocator, double now) {
  NodeCapacity& node = allocator.node(0);
  update_claim(allocator, now);
  std::vector<RunClaim> runs = others_;
  runs.push_back(claim_);
  allotment_ = others_.empty() ? Allotment() : allot(runs, others_.size(), now);
  node.allow(allotment_.allowance);

  // The request may need NVLink, or a certain model. Others would keep taking the GPUs that have
  // it.
  const std::vector<Resources> waiting = allocator.waiting_for_gpus();
  if (waiting.empty()) extra_choice_ = 0;
  if (!waiting.empty() && allotment_.allowance.most_gpus && node.has_host_room_for(waiting[0]) &&
      node.room().gpus >= claim_.group_size && !node.offer(waiting[0], {}) &&
      claim_.held_count() + claim_.group_size < std::ssize(claim_.usable)) {
    ++extra_choice_;
    limit(allocator, now);
  }
}

void FairShare::update_claim(const Allocator& allocator, double now) {
  const NodeCapacity& node = allocator.node(0);
  const bool held_before = !claim_.held.empty();
  const bool wanted_before = claim_.wanted > 0;
  if (!demand_.name.empty()) claim_.name = demand_.name;
  claim_.pausing = demand_.pausing;

  for (const RunClaim& other : others_) {
    for (const HeldGpu& gpu : other.held) seen_held_at_[gpu.uuid] = now;
  }
  claim_.usable.clear();
  int wanted = 0;
  for (const NodeCapacity::GpuState& gpu : node.gpus()) {
    const auto seen = seen_held_at_.find(gpu.uuid);
    const bool is_a_runs = seen != seen_held_at_.end() && now - seen->second < kSecondsToLookFree;
    if (gpu.usable() && (gpu.busy.empty() || is_a_runs)) claim_.usable.push_back(gpu.uuid);
    wanted += gpu.leases > 0 ? 1 : 0;
  }

  const std::vector<Resources> waiting = allocator.waiting_for_gpus();
  claim_.group_size = waiting.empty() ? demand_.group_size : waiting[0].gpus + extra_choice_;
  if (!waiting.empty() && node.has_host_room_for(waiting[0])) {
    wanted += extra_choice_;
    for (const Resources& request : waiting) wanted += request.gpus;
  }
  claim_.wanted = std::max(wanted, demand_.gpus);
  update_held(node, now);
  update_place(held_before, wanted_before, now);
}

/// A run that keeps its GPUs also lists those that are idle between two of its trials, unless
/// another run has taken one before it could see that.
void FairShare::update_held(const NodeCapacity& node, double now) {
  std::vector<HeldGpu>& held = claim_.held;
  for (const NodeCapacity::GpuState& gpu : node.gpus()) {
    if (gpu.leases > 0 && std::ranges::count(held, gpu.uuid, &HeldGpu::uuid) == 0)
      held.push_back({gpu.uuid, now, {}});
  }
  const auto is_idle = [&](const HeldGpu& gpu) { return node.state_of(gpu.uuid).leases == 0; };
  std::erase_if(held, [&](const HeldGpu& gpu) {
    const NodeCapacity::GpuState& state = node.state_of(gpu.uuid);
    const auto lists_it = [&](const RunClaim& other) { return other.holds(gpu.uuid); };
    return is_idle(gpu) && (!claim_.keeps || !state.usable() || !state.busy.empty() ||
                            std::ranges::any_of(others_, lists_it));
  });
  // It has a use only for whole groups.
  const auto idle = static_cast<int>(std::ranges::count_if(held, is_idle));
  const int useful = std::min(idle, claim_.wanted - (claim_.held_count() - idle));
  int dropped = idle - (useful - (useful % claim_.group_size));
  std::erase_if(held, [&](const HeldGpu& gpu) { return is_idle(gpu) && dropped-- > 0; });
  for (HeldGpu& gpu : held) {
    const auto trials = demand_.trials.find(gpu.uuid);
    gpu.trials = trials == demand_.trials.end() ? std::vector<int>() : trials->second;
  }
}

void FairShare::update_place(bool held_before, bool wanted_before, double now) {
  const bool was_refused = std::exchange(was_refused_, false);
  const bool holds = !claim_.held.empty();
  if (holds && !held_before) claim_.served_at = now;
  if (holds || claim_.wanted == 0) return;
  if (!wanted_before || (held_before && !was_refused)) claim_.since = claim_.first_since = now;
  const auto is_users_earlier = [&](const RunClaim& other) {
    return other.user == claim_.user && other.held.empty() && other.waits() &&
           std::tie(other.since, other.id) < std::tie(claim_.since, claim_.id);
  };
  if (std::ranges::any_of(others_, is_users_earlier)) claim_.first_since = now;
}

}  // namespace corral::detail
