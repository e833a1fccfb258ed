#pragma once

#include <functional>
#include <map>
#include <memory>
#include <variant>

#include "actors/head/gpu_watch.h"
#include "runtime/process/launcher_client.h"

namespace corral::detail {

/// A machine, as one who places ranks on it must know it.
struct Site {
  Topology topology;
  std::filesystem::path folder;  ///< Private to it, for its sockets.
  int real_cpus = 0;             ///< What ranks share if the topology is only played.
};

Site site_here(Topology topology, std::filesystem::path folder);
Nodes topologies_of(const std::vector<Site>& sites);

/// A rank listens here, plus its number.
std::string address_of(const Site& site, LaunchId launch);

struct NodeLaunch {
  Program program;
  std::vector<std::string> gpu_uuids;
  LaunchGroup group;
};

/// The group has failed. A rank that dies says as much by itself.
struct CheckGpusAtEnd {
  LaunchId id = 0;
};

using NodeOrder = std::variant<NodeLaunch, KillGroup, CheckGpusAtEnd>;

/// The group holds its GPUs' locks, and its ranks are starting.
struct LaunchAccepted {
  LaunchId id = 0;
};

/// Another run took one of its GPUs first. A GpuBusy has said which.
struct LaunchRefused {
  LaunchId id = 0;
};

struct GpuBusy {
  std::string uuid;
  std::string reason;  ///< Empty once it is free again.
};

using NodeEvent =
    std::variant<LaunchAccepted, LaunchRefused, RankExited, GroupEnded, GpuBusy, GpuFault>;

/// Starts and ends groups of processes on this machine. It takes and gives only plain values, and
/// its handler is never called from within one of its methods.
class Node {
 public:
  using Handler = std::function<void(const NodeEvent&)>;

  Node(EventLoop& loop, const Site& site, std::uint64_t busy_bytes, Handler handler);

  /// A launch ends in either LaunchRefused or GroupEnded. If the group has failed, its GPUs are
  /// checked while they are still locked, and any GpuFault comes before GroupEnded.
  void obey(const NodeOrder& order);

 private:
  struct Running {
    Program program;
    std::vector<std::string> gpu_uuids;
    std::size_t ranks;
    std::vector<Fd> locks;
    bool failed = false;
  };

  void launch(const NodeLaunch& order);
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
  std::map<Program, std::unique_ptr<LauncherClient>> launchers_;
};

}  // namespace corral::detail
