#pragma once

#include <cstddef>
#include <memory>

#include "trainers/host_collective.h"

/// What corral needs of the CUDA runtime beyond LibTorch. A build with a CPU-only LibTorch has none
/// of it, so calls stand under `if constexpr (kWithCuda)`.

namespace corral::detail {

inline constexpr bool kWithCuda = CORRAL_WITH_CUDA != 0;

/// Makes the GPU the calling thread's for good. Going back to ordinal 0 afterwards, as a guard
/// does, would sooner or later open a context on that GPU, which is another rank's.
void use_gpu(int ordinal);

/// Whether it computes in bfloat16 itself, as GPUs do from compute capability 8.0 on.
bool gpu_has_bfloat16(int ordinal);

std::size_t free_gpu_bytes(int ordinal);

/// Waits for all that this process has given the GPU.
void synchronize_gpu(int ordinal);

/// Returns what LibTorch has cached to the driver, and forgets its peak.
void release_gpu_memory(int ordinal);

/// GPU memory that all ranks write. Rank 0 allocates it, outside LibTorch's allocator, and is the
/// only one to export it; it must hold its pointer until the others have dropped theirs. If any
/// rank cannot map it, all throw Error with the reason.
std::shared_ptr<void> share_gpu_memory(HostCollective& host, int ordinal, std::size_t size_bytes);

}  // namespace corral::detail
