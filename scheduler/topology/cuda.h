#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "corral/scheduler/topology/pci_address.h"

namespace corral::detail {

enum class ComputeMode : std::uint8_t { shared, exclusive, prohibited };

struct CudaDevice {
  std::string uuid;  ///< With its "GPU-" prefix.
  std::string model;
  std::uint64_t memory_bytes = 0;
  PciAddress pci;
  ComputeMode mode = ComputeMode::shared;
};

struct CudaDevices {
  std::vector<CudaDevice> by_ordinal;
  std::string failure;  ///< Why there are none, with the remedy.
  bool driver_works = false;
};

/// What the CUDA runtime shows this process. This initialises CUDA, after which the process cannot
/// fork: only the probe and ranks call it.
CudaDevices list_cuda_devices();

/// Asks without initialising anything.
bool cuda_is_initialised();

}  // namespace corral::detail
