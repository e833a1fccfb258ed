#pragma once

#include <map>
#include <string>

#include "runtime/process/child.h"
#include "scheduler/topology/gpu_health.h"

/// The helper processes that talk to the GPU driver, so that corral's driver never does: a broken
/// GPU can hang or crash its caller, and a process that has used CUDA cannot fork.

namespace corral::detail {

/// How long the probe and the GPU check may take: CORRAL_PROBE_TIMEOUT, or 60 seconds.
Seconds probe_timeout();

/// Starts this program as the probe and returns what it found. Throws Error if the probe crashes or
/// takes too long.
Topology probe_topology();

[[noreturn]] void run_probe(const Channel& to_driver, std::string_view gpu_advice);

/// One reading of the monitor. Without NVML, the monitor sends one empty sample and exits.
struct UsageSample {
  Clock::duration taken_at{};  ///< When the reading began.
  std::map<std::string, GpuUsage> by_uuid;
  std::vector<GpuFault> faults;
};

/// The monitor process. It receives the node's GPUs, and then sends a UsageSample twice a second
/// until the driver closes the channel.
[[noreturn]] void run_monitor(const Channel& to_driver);

/// The GPU check's process. It receives one GPU, and answers with what `examine_gpu` finds.
[[noreturn]] void run_gpu_check(const Channel& to_driver);

}  // namespace corral::detail
