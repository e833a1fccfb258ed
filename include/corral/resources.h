#pragma once

#include <cstdint>
#include <optional>

namespace corral {

/// What one trial or one group of actors asks for, in all.
struct Resources {
  int gpus = 0;

  /// Processes. By default one for each GPU, and one if there are none.
  std::optional<int> ranks{};

  /// Reserved CPUs. By default none are reserved, and ranks use their GPUs' share.
  std::optional<int> cpus{};

  /// Host memory. It is counted against the node's, not enforced.
  std::uint64_t memory_bytes = 0;

  /// The least that each GPU must have.
  std::uint64_t gpu_memory_bytes = 0;

  /// Wait for GPUs that NVLink joins, rather than take a slower group.
  bool require_nvlink = false;

  /// Allow GPUs of different models in one group.
  bool mix_models = false;

  /// Bind each rank to CPUs near its GPU, and set its thread count to match.
  bool bind = true;

  /// Give CUDA_VISIBLE_DEVICES as numbers, for libraries that cannot read UUIDs.
  bool numeric_devices = false;

  bool operator==(const Resources&) const = default;
};

}  // namespace corral
