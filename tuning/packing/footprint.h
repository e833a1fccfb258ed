#pragma once

#include <algorithm>
#include <cstdint>

namespace corral::detail {

/// The most memory that a trial has taken.
struct Footprint {
  std::uint64_t gpu_bytes = 0;  ///< With its CUDA context.
  std::uint64_t host_bytes = 0;

  /// Becomes large enough for `other` too.
  void cover(const Footprint& other) {
    gpu_bytes = std::max(gpu_bytes, other.gpu_bytes);
    host_bytes = std::max(host_bytes, other.host_bytes);
  }

  bool operator==(const Footprint&) const = default;
};

}  // namespace corral::detail
