#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "scheduler/placement/node_capacity.h"

namespace corral::detail {

using RequestId = std::uint64_t;

/// Decides who gets which GPUs. It does no I/O and reads no clock, so a run, a dry run and a
/// simulation all use this one class.
///
/// Requests are served in order. One may pass an earlier one only if they want different kinds of
/// resource, so a large request is never starved by small ones.
///
/// A lease lies within one node: the fullest that has a group with no slow link, or failing that
/// the fullest that has any. That leaves whole nodes for large requests. Shares of a GPU spread
/// over all nodes before they pack.
class Allocator {
 public:
  struct Wait {
    std::string reason;
  };
  struct Refusal {
    std::string reason;
  };
  struct Decision {
    RequestId request;
    std::variant<Lease, Wait, Refusal> outcome;
  };
  struct Wishes {
    /// Go to the front of the queue, as a request that was granted before does.
    bool front = false;
    std::optional<std::size_t> node;  ///< The node to try first.

    /// The request waits rather than take these GPUs, unless no others in the run would do.
    std::vector<GpuId> avoided;
  };

  /// `inherited` is the environment that ranks start from.
  explicit Allocator(const Nodes& nodes, Environment inherited = {});

  NodeCapacity& node(std::size_t index) { return nodes_.at(index); }
  const NodeCapacity& node(std::size_t index) const { return nodes_.at(index); }

  /// Throws InvalidInput or Infeasible if the request could never be granted.
  void check(const Resources& request) const;

  /// Queues a request that has passed `check`.
  void submit(RequestId id, const Resources& request) { submit(id, request, Wishes()); }
  void submit(RequestId id, const Resources& request, const Wishes& wishes);
  void withdraw(RequestId id);

  /// Changes a request that is still queued, which keeps its place.
  void revise(RequestId id, const Resources& request);

  /// The queued requests that ask for GPUs, in order.
  std::vector<Resources> waiting_for_gpus() const;

  /// From now on, no share goes on a GPU that has this many leases.
  void limit_leases_on_a_gpu(int most);

  /// `failed` says that the lease's holder failed. Its GPUs are then the last to be offered.
  void release(Lease lease, bool failed = false);

  /// Grants what now fits. A request that must wait is listed only when its reason has changed. A
  /// request is refused if what it needs has been set aside or lost, except that all wait once
  /// every node is lost.
  std::vector<Decision> decide();

  /// Marks the node as lost, so that nothing more is granted on it.
  void lose(std::size_t node) { lost_.insert(node); }

 private:
  struct Waiter {
    RequestId id;
    Resources request;
    Wishes wishes;
    std::string reason;
  };

  std::vector<std::size_t> nodes_by_room() const;
  std::optional<std::string> refusal_of(const Resources& request) const;
  std::variant<Lease, Wait, Refusal> try_grant(const Waiter& waiter);
  std::optional<std::pair<std::size_t, GpuSet>> best_offer(const std::vector<std::size_t>& nodes,
                                                           const Resources& request,
                                                           const std::vector<GpuId>& avoided) const;
  Wait why_no_room(const Resources& request) const;

  std::vector<NodeCapacity> nodes_;
  std::set<std::size_t> lost_;
  Environment inherited_;
  std::deque<Waiter> queue_;
};

}  // namespace corral::detail
