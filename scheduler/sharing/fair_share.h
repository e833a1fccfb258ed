#pragma once

#include <map>
#include <optional>
#include <vector>

#include "runtime/clock.h"
#include "scheduler/placement/allocator.h"
#include "scheduler/sharing/allotment.h"

namespace corral::detail {

/// One run's part in sharing a node with others. It holds the run's Allocator, of one node, to the
/// run's allotment, and keeps the claim that the others must be shown. It does no I/O and reads no
/// clock: every `now` is in seconds since the Unix epoch.
class FairShare {
 public:
  /// `identity` has the claim's id, user, pid, name and `keeps`.
  FairShare(RunClaim identity, Seconds min_stay)
      : claim_(std::move(identity)), min_stay_(min_stay) {}

  void set_demand(RunDemand demand) { demand_ = std::move(demand); }
  void set_others(std::vector<RunClaim> others) { others_ = std::move(others); }

  /// Whether the run has wanted no GPU so far, and does now. The others' claims may then be stale.
  bool is_about_to_join(const Allocator& allocator) const {
    return claim_.wanted == 0 && (demand_.gpus > 0 || !allocator.waiting_for_gpus().empty());
  }

  /// As `Allocator::decide`, within the allotment.
  std::vector<Allocator::Decision> decide(Allocator& allocator, double now);

  /// Call it before releasing a lease whose GPUs another run has locked first, so that this one
  /// keeps its place in the queue.
  void note_refusal() { was_refused_ = true; }

  /// As of the latest `decide`.
  const RunClaim& claim() const { return claim_; }

  /// If any of these GPUs is wanted back, how long its trial may have stayed before it pauses.
  std::optional<Seconds> recall_of(const std::vector<Gpu>& gpus) const;

  /// Whether a GPU that falls free may be another run's next, so that none should be kept idle.
  bool others_wait() const;

 private:
  void limit(Allocator& allocator, double now);
  void update_claim(const Allocator& allocator, double now);
  void update_held(const NodeCapacity& node, double now);
  void update_place(bool held_before, bool wanted_before, double now);

  RunClaim claim_;
  Seconds min_stay_;
  RunDemand demand_;
  std::vector<RunClaim> others_;
  std::map<std::string, double> seen_held_at_;  ///< By another run, for each UUID.
  Allotment allotment_;

  /// How many GPUs the next request needs beyond its own, to find a group that suits it among them.
  int extra_choice_ = 0;
  bool was_refused_ = false;
};

}  // namespace corral::detail
