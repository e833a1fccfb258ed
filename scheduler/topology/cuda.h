#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/topology/pci_address.h"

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
  std::string failure;  ///< What went wrong, with the remedy.
  bool driver_works = false;
};

/// As CUDA numbers its versions: 12040 is 12.4. Each is 0 if its library is missing.
struct CudaVersions {
  int runtime = 0;  ///< Of the runtime that trials will use.
  int driver = 0;   ///< The newest CUDA version that the driver supports.

  /// A driver runs every runtime of its own major version, and older ones.
  bool runtime_is_too_new() const { return driver != 0 && runtime / 1000 > driver / 1000; }
};

std::string format_cuda_version(int version);

// The next four functions initialise CUDA, after which a process cannot fork. Only the probe, the
// GPU check and ranks call them.

/// What CUDA shows this process: through the runtime that it has loaded, or else the driver.
CudaDevices list_cuda_devices();

/// What CUDA shows through the runtime that trials will use: the one that this program has loaded,
/// or that CORRAL_CUDART names, or that corral was built with. Without a runtime it asks the
/// driver. If only the runtime fails, it returns the driver's list together with the failure, since
/// a command trial may bring a runtime of its own.
CudaDevices list_cuda_devices_for_trials();

CudaVersions cuda_versions();

struct CudaFailure {
  enum class Cause : std::uint8_t {
    gpu,
    unavailable,  ///< Another process has the GPU in exclusive mode, or it is faulty.
    other,        ///< Nothing points to the GPU, as when memory or descriptors are short.
  };

  Cause cause;
  std::string description;
};

/// Opens a context on ordinal 0, and copies data there and back.
std::optional<CudaFailure> try_first_gpu();

/// Whether this process has initialised CUDA. Asking does not initialise it.
bool cuda_is_initialised();

/// Whether NVIDIA's Multi-Process Service runs, through which processes share an exclusive GPU.
bool mps_is_running();

}  // namespace corral::detail
