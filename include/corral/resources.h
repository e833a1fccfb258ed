#pragma once

#include <cstdint>
#include <optional>

namespace corral {

/// What one trial or one group of actors asks for, summed over its ranks. It is granted whole, on
/// one node.
struct Resources {
  /// GPUs, which no other trial or group gets meanwhile, unless `gpu_share` is below 1.
  int gpus = 0;

  /// The number of processes, from 1 to 256. By default one for each GPU, and one if there are no
  /// GPUs.
  std::optional<int> ranks{};

  /// Reserved CPUs. By default none are reserved, and ranks use their GPUs' share.
  std::optional<int> cpus{};

  /// Host memory. It is counted against the node's capacity, but not enforced.
  std::uint64_t memory_bytes = 0;

  /// The least memory that each GPU must have.
  std::uint64_t gpu_memory_bytes = 0;

  /// Wait for GPUs that NVLink joins, rather than take a slower group.
  bool require_nvlink = false;

  /// Allow GPUs of different models in one group.
  bool mix_models = false;

  /// Bind each rank to CPUs near its GPU, and set its thread count to match.
  bool bind = true;

  /// Give CUDA_VISIBLE_DEVICES as numbers, for libraries that cannot read UUIDs.
  bool numeric_devices = false;

  /// With `gpus` at 1, the part of that GPU that is needed, from 0.01 to 1. Other trials or actors
  /// of the same run may have the rest.
  double gpu_share = 1;

  bool operator==(const Resources&) const = default;
};

/// What is reserved with each trial for the actors that it spawns, beside its own Resources.
struct HelperResources {
  int gpus = 0;
  int cpus = 0;
  std::uint64_t memory_bytes = 0;

  bool operator==(const HelperResources&) const = default;
};

}  // namespace corral
