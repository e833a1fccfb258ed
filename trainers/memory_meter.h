#pragma once

#include <cstdint>
#include <optional>

#include "runtime/clock.h"
#include "scheduler/placement/placement.h"
#include "scheduler/topology/nvml.h"
#include "tuning/packing/footprint.h"

namespace corral::detail {

/// What a framework's allocator holds on the GPU, and the most that it has held.
struct AllocatorUse {
  std::uint64_t reserved_bytes = 0;
  std::uint64_t peak_bytes = 0;
};

/// Measures the footprint of the trial that this rank serves, which must have its GPU to itself.
class MemoryMeter {
 public:
  explicit MemoryMeter(const Placement& placement);

  /// Takes a reading. `allocator` tells of a peak that has passed since the last one.
  void read(std::optional<AllocatorUse> allocator = std::nullopt);

  /// Nothing if NVML does not tell how much of the GPU is in use.
  std::optional<Footprint> footprint() const;

 private:
  Gpu gpu_;
  bool simulated_;
  std::optional<Nvml> nvml_;
  Footprint peak_;
  bool has_gpu_reading_ = false;
  TimePoint next_host_reading_;
};

}  // namespace corral::detail
