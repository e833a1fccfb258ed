#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "scheduler/topology/topology.h"

namespace corral::detail {

/// Something that keeps a GPU from working, whatever code runs on it.
struct GpuFault {
  enum class Kind : std::uint8_t {
    taken,   ///< Another program holds the GPU in exclusive mode, for now.
    faulty,  ///< The GPU is set aside for the rest of the run.
    gone,    ///< The GPU is set aside, and CUDA no longer counts it.
  };

  std::string uuid;
  Kind kind = Kind::faulty;
  std::string description;  ///< Follows the GPU's name, as in "has fallen off the bus".
};

/// Asks NVML about the GPU, and then tries to use it. The GPU must be leased, and the only one that
/// CUDA shows this process. It initialises CUDA, so only the GPU check's process calls it.
std::optional<GpuFault> examine_gpu(const Gpu& gpu);

}  // namespace corral::detail
