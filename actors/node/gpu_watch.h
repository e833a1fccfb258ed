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

/// Keeps that knowledge current for the GPUs that this run does not hold, and watches all of the
/// node's GPUs for faults.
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

  /// Locks all of the GPUs, or none if another run holds any.
  std::optional<std::vector<Fd>> claim(const std::vector<std::string>& uuids);

  /// Tries each of these claimed GPUs, reports any fault, and then calls `done`.
  void check(std::vector<std::string> uuids, std::function<void()> done);

  /// Reports the fault, unless the GPU is known to be faulty already.
  void on_fault(const GpuFault& fault);

  /// Call it once the locks' descriptors are closed.
  void release(const std::vector<std::string>& uuids);

 private:
  struct Watched {
    Gpu gpu;
    bool ours = false;
    bool locked = false;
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
  Handlers handlers_;
  std::map<std::string, Watched> gpus_;
  std::optional<Child> monitor_;
  std::optional<Connection> from_monitor_;
};

}  // namespace corral::detail
