#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "actors/node/gpu_check.h"
#include "actors/node/gpu_lock.h"
#include "runtime/connection.h"
#include "runtime/process/child.h"
#include "scheduler/topology/topology.h"

namespace corral::detail {

/// Why the GPU must be skipped for now, as it follows the GPU's name in a sentence. Empty if it is
/// free.
std::string why_busy(const Gpu& gpu, bool locked, bool mps, std::uint64_t busy_bytes);

/// Holds this run's GPU locks, learns which other GPUs are busy, and watches all for faults. It
/// watches those that --devices has left out too, since the run may be given them later.
class GpuWatch {
 public:
  struct Handlers {
    /// Told of each change. An empty reason means free.
    std::function<void(const std::string& uuid, const std::string& reason)> on_busy;
    std::function<void(const GpuFault&)> on_fault;
  };

  /// `on_busy` is first called from here, for the GPUs that are busy already. Throws InvalidInput
  /// if their locks cannot be used.
  GpuWatch(EventLoop& loop, const Topology& node, std::uint64_t busy_bytes, Handlers handlers);

  /// Locks all of the GPUs, or none if another run holds any, and returns copies of the locks'
  /// descriptors. Groups that share a GPU each claim it.
  std::optional<std::vector<Fd>> claim(const std::vector<std::string>& uuids);

  /// Tries each of these claimed GPUs, reports any fault, and then calls `done`. One that another
  /// group still has is left for the last of them.
  void check(std::vector<std::string> uuids, std::function<void()> done);

  /// Reports the fault, unless the GPU is known to be faulty already.
  void on_fault(const GpuFault& fault);

  /// Ends one claim, once the copies of its descriptors are closed.
  void release(const std::vector<std::string>& uuids);

  /// For a run that has all the GPUs that it will ever want.
  void stop_monitor();

 private:
  struct Watched {
    Gpu gpu;
    int claims = 0;
    std::vector<Fd> lock;
    bool locked = false;              ///< By another run.
    std::optional<Fd> replaced_lock;  ///< While it is ours, if its lock's file was deleted.
    TimePoint released_at;
    std::string reason;
    bool faulty = false;
    std::unique_ptr<GpuCheck> check;
  };

  void start_monitor();
  void on_sample(const Packet& packet);
  void poll_locks();
  void publish(Watched& watched) const;

  EventLoop& loop_;
  GpuLocks locks_;
  std::uint64_t busy_bytes_;
  bool simulated_;
  bool mps_;
  bool wants_monitor_ = true;
  Handlers handlers_;
  std::map<std::string, Watched> gpus_;
  std::optional<Child> monitor_;
  std::optional<Connection> from_monitor_;
};

}  // namespace corral::detail
