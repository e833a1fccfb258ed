#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "runtime/event_loop.h"
#include "runtime/process/child.h"
#include "scheduler/topology/gpu_health.h"

namespace corral::detail {

/// Tries one leased GPU in a fresh process, and so learns whether a failure on it was the GPU's.
class GpuCheck {
 public:
  /// Called once, from the loop, when the process has gone or has hung. It may destroy the check.
  using Handler = std::function<void(const std::optional<GpuFault>&)>;

  /// Throws Error if the process cannot be started.
  GpuCheck(EventLoop& loop, const Gpu& gpu, Handler handler);

 private:
  std::optional<GpuFault> read_answer();
  void finish(const std::optional<GpuFault>& fault);

  Handler handler_;
  Child process_;
  Channel channel_;
  std::optional<EventLoop::Watch> awaiting_exit_;
  std::shared_ptr<bool> lifetime_ = std::make_shared<bool>();
};

}  // namespace corral::detail
