#include "scheduler/placement/device_errors.h"

#include <fmt/core.h>

#include "runtime/text.h"

namespace corral::detail {

bool hints_at_hardware(std::string_view words) {
  return mentions(
      words, {"uncorrectable ecc error", "uncorrectable nvlink error", "unspecified launch failure",
              "fallen off the bus", "gpu is lost", "devices are busy or unavailable",
              "device(s) is/are busy or unavailable"});
}

bool hints_at_gpu_memory(std::string_view words) {
  return mentions(
      words, {"cuda out of memory", "cuda error: out of memory", "cuda failure 2 'out of memory'",
              "cuda failure 'out of memory'", "torch.outofmemoryerror", "cuda.outofmemoryerror",
              "cudaerrormemoryallocation", "cuda_error_out_of_memory", "cublas_status_alloc_failed",
              "cudnn_status_alloc_failed", "resource_exhausted: out of memory",
              "oom when allocating tensor"});
}

std::optional<std::string> ordinal_note(std::string_view words, const Placement& placement,
                                        int rank) {
  const bool bad_ordinal =
      mentions(words, {"invalid device ordinal", "invalid device id", "invalid device index",
                       "device index is out of range"});
  const bool no_cuda =
      mentions(words, {"no nvidia driver", "no cuda gpus", "driver version is insufficient",
                       "no cuda-capable device", "'cuda' backend", "support for cuda devices"});
  const bool on_cpu = placement.simulated || placement.gpus.empty();
  if (!bad_ordinal && !(no_cuda && on_cpu)) return std::nullopt;

  const std::size_t count = placement.gpus.size();
  if (count == 0)
    return "this process asked for no GPUs, so it has no CUDA ordinals; set gpus in its resources";
  return fmt::format(
      "this process has {} {} (the node's GPU{} {}), and its own is {}; use the device that corral "
      "gives it, not a fixed number{}",
      count == 1 ? "only ordinal" : "ordinals",
      count == 1 ? "0" : fmt::format("0 to {}", count - 1), count == 1 ? "" : "s",
      names_of(placement.gpus), placement.ranks.at(rank).ordinal.value_or(0),
      placement.simulated ? ". On this simulated node that device is the CPU" : "");
}

}  // namespace corral::detail
