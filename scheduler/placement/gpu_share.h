#pragma once

#include <cmath>
#include <cstdint>

#include "corral/resources.h"
#include "runtime/environment.h"
#include "scheduler/topology/topology.h"

/// Shares of one GPU: how they add up, and how much memory one may use.

namespace corral::detail {

inline constexpr double kLeastGpuShare = 0.01;

/// Shares are counted in whole parts, so that their sums are exact.
inline constexpr std::int64_t kPartsOfAGpu = 1'000'000;

/// What a process takes of a GPU's memory before its first tensor. No framework's cap counts it.
inline constexpr std::uint64_t kContextBytes = std::uint64_t{512} << 20U;

inline constexpr const char* kMemoryFractionVariable = "CORRAL_GPU_MEMORY_FRACTION";

inline bool shares_gpu(const Resources& request) { return request.gpu_share < 1; }

/// The parts of each of its GPUs that the request takes. Rounding down lets three thirds fit.
inline std::int64_t parts_of(const Resources& request) {
  return static_cast<std::int64_t>(std::floor((request.gpu_share * kPartsOfAGpu) + 1e-6));
}

/// Whether several processes can have a context on the GPU.
inline bool admits_several(const Topology& node, const Gpu& gpu) {
  return !gpu.exclusive || node.mps;
}

/// The part of the GPU's memory that each of the `ranks` may allocate, so that with their contexts
/// they stay within `share`. It is 1 for a whole GPU, and 0 or less if the contexts do not fit.
double memory_fraction(double share, const Gpu& gpu, int ranks);

/// The variables that hold JAX and TensorFlow to that fraction, and that tell other code of it.
/// Those that the user has set in `inherited` are left out.
Environment memory_cap_variables(double fraction, const Environment& inherited);

/// The variables that keep those frameworks from taking most of a GPU at their start.
Environment memory_growth_variables(const Environment& inherited);

}  // namespace corral::detail
