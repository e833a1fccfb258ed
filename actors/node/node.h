#pragma once

#include <functional>
#include <map>

#include "actors/node/gpu_watch.h"
#include "actors/protocol/node_messages.h"
#include "runtime/process/launcher_client.h"

namespace corral::detail {

/// Describes the machine that this process runs on.
NodeInfo describe_this_node(Topology topology, std::filesystem::path folder);

/// Starts and ends groups of processes on this machine. It takes and gives only plain values, and
/// its handler is never called from within one of its methods.
class Node {
 public:
  using Handler = std::function<void(const NodeEvent&)>;

  Node(EventLoop& loop, const NodeInfo& info, std::uint64_t busy_bytes, Handler handler);

  /// A launch ends in either LaunchRefused or GroupEnded. If the group has failed, its GPUs are
  /// checked while they are still locked, and any GpuFault comes before GroupEnded.
  void execute(const NodeCommand& command);

 private:
  struct Running {
    std::vector<std::string> gpu_uuids;
    std::size_t ranks;
    bool failed = false;
  };

  void launch(const NodeLaunch& command);
  void kill(LaunchId id);
  LauncherClient& launcher_for(const Program& program);
  void mark_failed(LaunchId id);
  void end(const GroupEnded& ended);
  void release(const GroupEnded& ended);
  void emit(NodeEvent event);

  EventLoop& loop_;
  std::filesystem::path folder_;
  Handler handler_;
  GpuWatch gpus_;
  std::map<LaunchId, Running> running_;
  /// One of each program's is alive at most. A dead one stays while it has groups to sweep up.
  std::multimap<Program, LauncherClient> launchers_;
};

}  // namespace corral::detail
