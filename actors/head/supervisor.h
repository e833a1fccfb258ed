#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "corral/actors/head/node.h"
#include "corral/actors/head/ref_counts.h"
#include "corral/scheduler/placement/allocator.h"

namespace corral::detail {

/// Takes each group from its request to its end: placement, launch, restarts and clean-up. A lease
/// is given back only after the Node has seen the group's last process die.
class Supervisor {
 public:
  using Notify = std::function<void(PeerId, const Notice&)>;

  Supervisor(EventLoop& loop, const Topology& topology, std::uint64_t busy_bytes,
             const std::filesystem::path& folder, RefCounts& refs, Notify notify);

  RefId spawn(PeerId owner, GroupSpec spec);
  RefId host(PeerId owner, const std::string& address);
  answer::Found find(PeerId asker, const std::string& name);
  answer::Joined join(PeerId peer, const request::Join& rank);
  void watch(PeerId watcher, RefId id);
  void end(const request::End& order);
  void blame_gpu(const request::BlameGpu& blame);

  void on_unheld(RefId id);
  void on_peer_left(PeerId peer);

  /// Stops every group and refuses new ones.
  void shut_down();
  bool done() const { return shutting_down_ && launches_.empty(); }

 private:
  using Phase = GroupStatus::Phase;

  struct Group {
    GroupSpec spec;
    GroupStatus status;
    std::optional<Lease> lease;
    Placement placement;  ///< The lease's, as this machine carries it out.
    LaunchId launch = 0;
    std::vector<PeerId> joined;
    std::set<PeerId> watchers;
    int restarts = 0;
    bool held = true;
  };

  void handle(const LaunchAccepted& accepted);
  void handle(const LaunchRefused& refused);
  void handle(const RankExited& exited);
  void handle(const GroupEnded& ended);
  void handle(const GpuBusy& busy);

  void schedule();
  void launch(RefId id, Lease lease);
  std::vector<RankSpec> rank_specs(const Group& group) const;
  std::string address_of(LaunchId launch) const;
  void limit_wait(RefId id, Seconds timeout);
  void fail(RefId id, const std::string& cause);
  void after_launch(LaunchId launch);
  void finish(RefId id);
  void publish(RefId id, Phase phase);

  EventLoop& loop_;
  std::filesystem::path folder_;
  RefCounts& refs_;
  Notify notify_;
  Environment inherited_ = current_environment();
  Allocator allocator_;
  Node node_;
  std::map<RefId, Group> groups_;
  std::map<LaunchId, RefId> launches_;
  std::map<std::string, RefId> names_;
  LaunchId last_launch_ = 0;
  bool shutting_down_ = false;
};

}  // namespace corral::detail
