#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "actors/head/ref_counts.h"
#include "actors/head/reservations.h"
#include "actors/node/run_queue.h"
#include "actors/protocol/node_messages.h"
#include "runtime/event_loop.h"
#include "scheduler/placement/allocator.h"

namespace corral::detail {

/// Takes each group from its request to its end: placement, launch, restarts and clean-up. A lease
/// is given back only after the Node has seen the group's last process die.
class Supervisor {
 public:
  struct Senders {
    std::function<void(PeerId, const Notice&)> send_to_peer;
    std::function<void(std::size_t node, const NodeCommand&)> send_to_node;
  };

  Supervisor(EventLoop& loop, const std::vector<NodeInfo>& nodes, const ClusterOptions& options,
             RefCounts& refs, Senders senders);

  RefId spawn(PeerId owner, GroupSpec spec);
  RefId host(PeerId owner, const std::string& address);
  answer::Found find(PeerId requester, const std::string& name);
  answer::Joined join(PeerId peer, const request::Join& rank);
  void watch(PeerId watcher, RefId id);
  void end(const request::End& asked);
  void restart(const request::Restart& asked);
  void end_helpers_of(PeerId rank);
  void set_aside(const request::SetAside& asked);
  void announce(RunDemand demand);
  void shrink(const request::Shrink& asked);
  void limit_groups_on_a_gpu(int most);
  void choose_devices(const Topology& whole_node, const std::string& list);

  void on(std::size_t node, const NodeEvent& event);

  /// Its groups count as dead, and no more are placed there.
  void on_node_lost(std::size_t node, const std::string& loss);
  void on_unreferenced(RefId id);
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
    Placement placement;  ///< Its ranks' part of the lease, as their machine carries it out.
    std::size_t node = 0;
    LaunchId launch = 0;
    std::map<int, PeerId> joined;  ///< By rank.
    std::set<PeerId> watchers;
    int restarts = 0;
    bool held = true;
    Descent descent;  ///< If it is a helper.
  };

  void handle(const LaunchAccepted& accepted);
  void handle(const LaunchRefused& refused);
  void handle(const RankExited& exited);
  void handle(const GroupEnded& ended);

  void on_folder_restored(std::size_t node);
  void on_gpu_fault(std::size_t node, const GpuFault& fault);
  Reservation& reservation_of(RefId holder);
  Allocator& allocator_of(const Group& group);
  void end_helpers(RefId holder, std::optional<PeerId> rank);
  void schedule();
  void schedule_helpers(Reservation& reservation);
  void apply(Allocator::Decision& decision);
  void publish_recalls();
  void launch(RefId id, Lease lease);
  std::vector<RankSpec> rank_specs(const Group& group) const;
  static Placement whole_placement(const Group& group);
  void kill(const Group& group) const;
  void limit_wait(RefId id, Seconds timeout);
  void fail(RefId id, const std::string& cause);
  void after_launch(LaunchId launch);
  void finish(RefId id);
  void publish(RefId id, Phase phase);

  EventLoop& loop_;
  const std::vector<NodeInfo>& nodes_;
  RefCounts& refs_;
  Senders senders_;
  Environment inherited_ = current_environment();
  Allocator allocator_;
  std::optional<RunQueue> queue_;  ///< A batch job has its GPUs to itself, and needs none.
  std::map<RefId, Group> groups_;
  std::map<LaunchId, RefId> launches_;
  std::map<RefId, std::map<std::string, RefId>> names_;  ///< By `Descent::holder`.
  std::map<PeerId, Descent> descents_;
  std::map<RefId, Reservation> reservations_;  ///< By holder, from its first helper on.
  LaunchId last_launch_ = 0;
  bool shutting_down_ = false;
};

}  // namespace corral::detail
