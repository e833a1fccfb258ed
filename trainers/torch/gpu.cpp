#include "trainers/torch/gpu.h"

#include <algorithm>
#include <span>
#include <vector>

#include <ATen/Context.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <cuda_runtime_api.h>

#include "runtime/error.h"

namespace corral::detail {
namespace {

void check(cudaError_t result, const char* operation) {
  if (result != cudaSuccess)
    throw Error(c10::str(operation, " failed: CUDA error: ", cudaGetErrorString(result)));
}

/// Throws on all ranks if `result` is a failure on any, so that none is left waiting.
void check_together(HostCollective& host, cudaError_t result, const char* operation) {
  std::vector<double> results(host.size());
  results[host.rank()] = result;
  host.sum(results);
  const auto failed = std::ranges::find_if(results, [](double code) { return code != 0; });
  if (failed == results.end()) return;
  cudaGetLastError();  // Clear the error, or LibTorch would report it for its next kernel.
  const auto code = static_cast<cudaError_t>(*failed);
  if (code == cudaErrorMemoryAllocation) check(code, operation);
  throw Error(c10::str("Hogwild on a GPU needs CUDA IPC, which is unavailable here: ", operation,
                       " failed on rank ", failed - results.begin(), ": ", cudaGetErrorString(code),
                       ". Use gpus: 0 to share the model in host memory, or ranks: 1"));
}

}  // namespace

void use_gpu(int ordinal) {
  check(cudaSetDevice(ordinal), "cudaSetDevice");
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(ordinal));
}

bool gpu_has_bfloat16(int ordinal) {
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal),
        "cudaDeviceGetAttribute");
  return major >= 8;
}

std::size_t free_gpu_bytes(int ordinal) {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaSetDevice(ordinal), "cudaSetDevice");
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return free;
}

void synchronize_gpu(int ordinal) {
  check(cudaSetDevice(ordinal), "cudaSetDevice");
  check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
}

void release_gpu_memory(int ordinal) {
  synchronize_gpu(ordinal);
  c10::cuda::CUDACachingAllocator::emptyCache();
  c10::cuda::CUDACachingAllocator::resetPeakStats(static_cast<c10::DeviceIndex>(ordinal));
}

void cap_gpu_memory(int ordinal, double fraction) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  c10::cuda::CUDACachingAllocator::setMemoryFraction(fraction,
                                                     static_cast<c10::DeviceIndex>(ordinal));
}

AllocatorUse gpu_allocator_use(int ordinal) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  const auto reserved =
      c10::cuda::CUDACachingAllocator::getDeviceStats(static_cast<c10::DeviceIndex>(ordinal))
          .reserved_bytes[0];
  return {static_cast<std::uint64_t>(reserved.current), static_cast<std::uint64_t>(reserved.peak)};
}

std::uint64_t gpu_allocator_room(int ordinal) {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  const double cap =
      c10::cuda::CUDACachingAllocator::getMemoryFraction(static_cast<c10::DeviceIndex>(ordinal)) *
      static_cast<double>(total);
  const double below_cap = cap - static_cast<double>(gpu_allocator_use(ordinal).reserved_bytes);
  return static_cast<std::uint64_t>(std::clamp(below_cap, 0.0, static_cast<double>(free)));
}

std::shared_ptr<void> share_gpu_memory(HostCollective& host, int ordinal, std::size_t size_bytes) {
  // An IPC handle exposes whole blocks of this size, so the allocation must not share a block.
  constexpr std::size_t kBlockBytes = std::size_t{2} << 20U;
  const std::size_t whole_bytes = ((size_bytes / kBlockBytes) + 1) * kBlockBytes;
  const bool owns = host.rank() == 0;
  void* address = nullptr;
  cudaIpcMemHandle_t handle{};
  std::shared_ptr<void> memory;

  check_together(host, cudaSetDevice(ordinal), "cudaSetDevice");
  check_together(host, owns ? cudaMalloc(&address, whole_bytes) : cudaSuccess, "cudaMalloc");
  if (owns) memory.reset(address, cudaFree);
  check_together(host, owns ? cudaIpcGetMemHandle(&handle, address) : cudaSuccess,
                 "cudaIpcGetMemHandle");
  host.broadcast(std::as_writable_bytes(std::span(&handle, 1)));
  check_together(
      host,
      owns ? cudaSuccess : cudaIpcOpenMemHandle(&address, handle, cudaIpcMemLazyEnablePeerAccess),
      "cudaIpcOpenMemHandle");
  if (!owns) {
    memory.reset(address, [](void* mapped) {
      cudaDeviceSynchronize();  // Unlike cudaFree, closing does not wait for kernels.
      cudaIpcCloseMemHandle(mapped);
    });
  }
  return memory;
}

}  // namespace corral::detail
