#pragma once

#include <cstddef>
#include <memory>

#include "trainers/host_collective.h"
#include "trainers/memory_meter.h"

/// What corral needs of the CUDA runtime beyond LibTorch. A build with a CPU-only LibTorch has none
/// of it, so calls stand under `if constexpr (kWithCuda)`.

namespace corral::detail {

inline constexpr bool kWithCuda = CORRAL_WITH_CUDA != 0;

/// Makes the GPU the calling thread's current device, permanently. A device guard would switch back
/// to ordinal 0, and sooner or later open a context on that GPU, which belongs to another rank.
void use_gpu(int ordinal);

/// Whether the GPU has native bfloat16, which needs compute capability 8.0 or later.
bool gpu_has_bfloat16(int ordinal);

std::size_t free_gpu_bytes(int ordinal);

/// Waits for all work that this process has queued on the GPU.
void synchronize_gpu(int ordinal);

/// Returns LibTorch's cached GPU memory to the CUDA driver, and resets its peak statistics.
void release_gpu_memory(int ordinal);

/// Lets LibTorch's allocator take only this part of the GPU's memory.
void cap_gpu_memory(int ordinal, double fraction);

AllocatorUse gpu_allocator_use(int ordinal);

/// How much more LibTorch's allocator could take, within its cap.
std::uint64_t gpu_allocator_room(int ordinal);

/// GPU memory that all ranks write. Rank 0 allocates it, outside LibTorch's allocator, and is the
/// only one to export it; it must hold its pointer until the others have dropped theirs. If any
/// rank cannot map it, all throw Error with the reason.
std::shared_ptr<void> share_gpu_memory(HostCollective& host, int ordinal, std::size_t size_bytes);

}  // namespace corral::detail
