#include "scheduler/topology/gpu_health.h"

#include "scheduler/topology/nvml.h"

namespace corral::detail {

std::optional<GpuFault> examine_gpu(const Gpu& gpu) {
  const std::optional<Nvml> nvml = Nvml::if_usable();
  if (auto fault = nvml ? nvml->fault_of(gpu) : std::nullopt) return fault;
  const std::optional<CudaFailure> failure = try_first_gpu();
  if (!failure || failure->cause == CudaFailure::Cause::other) return std::nullopt;
  if (failure->cause == CudaFailure::Cause::unavailable) {
    // Only NVML can tell a GPU that is in use from one that refuses everybody.
    if (!nvml) return std::nullopt;
    if (nvml->usage()[gpu.uuid].compute_processes > 0)
      return GpuFault{gpu.uuid, GpuFault::Kind::taken, "was taken by another program"};
  }
  return GpuFault{gpu.uuid, GpuFault::Kind::faulty,
                  "fails in a fresh process too: " + failure->description};
}

}  // namespace corral::detail
