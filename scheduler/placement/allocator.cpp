#include "scheduler/placement/allocator.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "scheduler/placement/feasibility.h"

namespace corral::detail {
namespace {

using Kinds = std::bitset<3>;

Kinds kinds_wanted_by(const Resources& request) {
  return Kinds()
      .set(0, request.gpus > 0)
      .set(1, request.cpus.value_or(0) > 0)
      .set(2, request.memory_bytes > 0);
}

}  // namespace

Allocator::Allocator(const Nodes& nodes, Environment inherited) : inherited_(std::move(inherited)) {
  for (const Topology& node : nodes) nodes_.emplace_back(node, nodes_.size());
}

void Allocator::check(const Resources& request) const {
  validate(request);
  if (const auto reason = refusal_of(request)) throw Infeasible(*reason);
}

void Allocator::submit(RequestId id, const Resources& request, const Wishes& wishes) {
  queue_.insert(wishes.front ? queue_.begin() : queue_.end(), {id, request, wishes, ""});
}

void Allocator::withdraw(RequestId id) {
  std::erase_if(queue_, [id](const Waiter& waiter) { return waiter.id == id; });
}

void Allocator::revise(RequestId id, const Resources& request) {
  const auto found = std::ranges::find(queue_, id, &Waiter::id);
  if (found != queue_.end()) found->request = request;
}

std::vector<Resources> Allocator::waiting_for_gpus() const {
  std::vector<Resources> requests;
  for (const Waiter& waiter : queue_) {
    if (waiter.request.gpus > 0) requests.push_back(waiter.request);
  }
  return requests;
}

void Allocator::limit_leases_on_a_gpu(int most) {
  for (NodeCapacity& capacity : nodes_) capacity.limit_leases_on_a_gpu(most);
}

void Allocator::release(Lease lease, bool failed) {
  NodeCapacity& owner = node(lease.node());
  owner.release(std::move(lease), failed);
}

std::vector<Allocator::Decision> Allocator::decide() {
  std::vector<Decision> decisions;
  Kinds awaited;
  for (auto waiter = queue_.begin(); waiter != queue_.end();) {
    const Kinds wanted = kinds_wanted_by(waiter->request);
    auto outcome = (wanted & awaited).any()
                       ? Wait{"an earlier request for the same resources goes first"}
                       : try_grant(*waiter);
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

/// The indexes of the nodes that are not lost, the fullest first.
std::vector<std::size_t> Allocator::nodes_by_room() const {
  std::vector<std::pair<NodeCapacity::Room, std::size_t>> ranked;
  for (const NodeCapacity& capacity : nodes_) {
    if (!lost_.contains(capacity.index())) ranked.emplace_back(capacity.room(), capacity.index());
  }
  std::ranges::sort(ranked);
  std::vector<std::size_t> nodes;
  for (const auto& entry : ranked) nodes.push_back(entry.second);
  return nodes;
}

std::optional<std::string> Allocator::refusal_of(const Resources& request) const {
  const std::vector<std::size_t> nodes = nodes_by_room();
  const auto refuses = [&](std::size_t node) {
    return nodes_[node].refusal_of(request).has_value();
  };
  if (nodes.empty() || !std::ranges::all_of(nodes, refuses)) return std::nullopt;
  const std::size_t largest = std::ranges::max(
      nodes, {}, [&](std::size_t node) { return nodes_[node].topology().gpus.size(); });
  std::string reason = nodes_[largest].refusal_of(request).value_or("");
  if (nodes.size() > 1)
    reason +=
        fmt::format("\n  A group stays within one node, and none of the {} fits it.", nodes.size());
  if (!lost_.empty())
    reason += fmt::format("\n  The run has lost {}.", count_of(std::ssize(lost_), "node"));
  return reason;
}

std::variant<Lease, Allocator::Wait, Allocator::Refusal> Allocator::try_grant(
    const Waiter& waiter) {
  const Resources& request = waiter.request;
  std::vector<std::size_t> nodes = nodes_by_room();
  std::ranges::stable_partition(nodes,
                                [&](std::size_t node) { return node == waiter.wishes.node; });
  std::vector<GpuId> avoided = waiter.wishes.avoided;
  const auto can_avoid = [&](std::size_t node) {
    return nodes_[node].can_do_without(request, avoided);
  };
  if (!avoided.empty() && std::ranges::none_of(nodes, can_avoid)) avoided.clear();
  if (const auto offer = best_offer(nodes, request, avoided))
    return nodes_[offer->first].grant(request, offer->second, inherited_);
  if (!avoided.empty()) return Wait{"needs other GPUs than those on which trials have failed"};

  const bool has_shrunk =
      !lost_.empty() || std::ranges::any_of(nodes_, &NodeCapacity::has_set_aside);
  if (const auto refusal = has_shrunk ? refusal_of(request) : std::nullopt)
    return Refusal{*refusal};
  return why_no_room(request);
}

/// The first offer without a drawback, or else the first with the least. A slow link is a drawback,
/// and so is each lease that a shared GPU has already.
std::optional<std::pair<std::size_t, GpuSet>> Allocator::best_offer(
    const std::vector<std::size_t>& nodes, const Resources& request,
    const std::vector<GpuId>& avoided) const {
  std::optional<std::pair<std::size_t, GpuSet>> best;
  int least = 0;
  for (const std::size_t node : nodes) {
    std::optional<GpuSet> gpus = nodes_[node].offer(request, avoided);
    if (!gpus) continue;
    int drawbacks = has_slow_link(nodes_[node].topology(), *gpus) ? 1 : 0;
    for (const std::size_t position : *gpus) drawbacks += nodes_[node].gpus()[position].leases;
    if (best && drawbacks >= least) continue;
    best = {node, std::move(*gpus)};
    least = drawbacks;
    if (least == 0) break;
  }
  return best;
}

Allocator::Wait Allocator::why_no_room(const Resources& request) const {
  const std::vector<std::size_t> nodes = nodes_by_room();
  if (nodes.empty()) return {"has no node left"};
  const NodeCapacity& emptiest = nodes_[nodes.back()];
  if (nodes.size() == 1) return {emptiest.why_no_offer(request)};
  return {fmt::format("finds no room on {} nodes; on the emptiest, {}, it {}", nodes.size(),
                      emptiest.topology().name, emptiest.why_no_offer(request))};
}

}  // namespace corral::detail
