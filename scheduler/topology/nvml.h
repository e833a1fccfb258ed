#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/topology/gpu_health.h"
#include "scheduler/topology/pci_address.h"
#include "scheduler/topology/shared_library.h"
#include "scheduler/topology/topology.h"

namespace corral::detail {

struct MigSlice {
  int index = 0;
  std::string uuid;
  std::string model;
  std::optional<std::uint64_t> memory_bytes;
};

struct NvmlDevice {
  int index = 0;
  std::string uuid;
  PciAddress pci;
  bool display = false;
  bool mig = false;
  std::vector<MigSlice> slices;
  std::map<PciAddress, int> nvlinks_to_gpus;
  int nvlinks_to_switches = 0;
  std::uint64_t ecc_errors = 0;  ///< Uncorrectable errors since the driver was loaded.
};

/// NVIDIA's management library. It sees past CUDA_VISIBLE_DEVICES, and does not initialise CUDA.
class Nvml {
 public:
  /// Throws Error with the reason if NVML cannot be used.
  Nvml();

  /// For a process that comes after discovery, which has already noted why NVML is unusable.
  static std::optional<Nvml> if_usable();

  /// The GPUs that this process may open, each with its index among all of the node's GPUs.
  std::vector<NvmlDevice> devices() const;

  /// The current usage of each GPU and MIG slice, by UUID.
  std::map<std::string, GpuUsage> usage() const;

  /// The memory that all processes together hold on one GPU or slice, if NVML tells it.
  std::optional<std::uint64_t> used_bytes(const Gpu& gpu) const;

  /// What NVML finds wrong with a GPU since it was discovered, if anything.
  std::optional<GpuFault> fault_of(const Gpu& gpu) const;

 private:
  using Handle = void*;

  std::map<int, Handle> gpu_handles() const;
  std::map<int, Handle> slice_handles(Handle gpu) const;
  std::string text_of(const char* function, Handle device) const;
  bool nvlink_is_up(Handle gpu, unsigned link) const;
  void count_nvlinks(Handle gpu, const std::vector<NvmlDevice>& all, NvmlDevice& device) const;
  std::optional<std::uint64_t> used_bytes_of(Handle device) const;
  GpuUsage usage_of(Handle device) const;
  int count_ecc_errors(Handle gpu, std::uint64_t& count) const;

  SharedLibrary library_;
};

}  // namespace corral::detail
