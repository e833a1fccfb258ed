#pragma once

#include <map>
#include <string>

#include "corral/runtime/process/child.h"
#include "corral/scheduler/topology/topology.h"

/// The two helper processes that talk to the GPU driver, so that corral's driver never does: a
/// broken GPU can hang or crash its caller, and a process that has used CUDA cannot fork.

namespace corral::detail {

/// Starts this program as the probe and returns what it found. Throws Error if the probe crashes,
/// or is silent for CORRAL_PROBE_TIMEOUT seconds (60 by default).
Topology probe_topology();

[[noreturn]] void run_probe(const Channel& to_driver);

/// What the monitor sends. It sends one with no GPUs, and exits, if there is no NVML.
struct UsageSample {
  Clock::duration taken_at{};  ///< When the reading began.
  std::map<std::string, GpuUsage> by_uuid;
};

/// Sends a UsageSample twice a second until the driver hangs up.
[[noreturn]] void run_monitor(const Channel& to_driver);

}  // namespace corral::detail
