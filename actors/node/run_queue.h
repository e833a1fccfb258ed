#pragma once

#include <functional>
#include <vector>

#include "actors/node/claim_files.h"
#include "corral/cluster.h"
#include "runtime/event_loop.h"
#include "scheduler/sharing/fair_share.h"

namespace corral::detail {

/// This run's place in the queue that the runs on a machine form through its lock folder. It joins
/// a FairShare to the claims' files. A run that holds and wants no GPU has no place.
class RunQueue {
 public:
  /// `on_poll` is called a few times a second while the run has a place, and must call `decide`.
  RunQueue(EventLoop& loop, const Topology& node, const ClusterOptions& options,
           std::filesystem::path folder, std::function<void()> on_poll);

  FairShare& share() { return share_; }

  /// As `Allocator::decide`, within this run's share. It shows the other runs what has changed.
  std::vector<Allocator::Decision> decide(Allocator& allocator);

 private:
  void poll();
  void read_others();
  void publish();

  EventLoop& loop_;
  std::vector<Gpu> gpus_;
  std::filesystem::path folder_;
  std::function<void()> on_poll_;
  ClaimFile file_;
  FairShare share_;
  RunClaim published_;
  std::size_t others_ = 0;
  bool has_warned_ = false;
};

}  // namespace corral::detail
