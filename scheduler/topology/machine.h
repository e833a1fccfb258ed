#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/topology/pci_address.h"
#include "scheduler/topology/topology.h"

struct hwloc_topology;

namespace corral::detail {

/// hwloc's view of a machine: its CPUs and memory, and where each PCI device sits among them.
class Machine {
 public:
  /// This machine, cut down to the process's affinity mask and cpuset. An hwloc with the CUDA
  /// plug-in initialises CUDA here, so only the probe calls it.
  static Machine current();

  /// Nothing if hwloc cannot read it.
  static std::optional<Machine> from_xml(const std::string& xml);

  /// The CPU numbers, with the threads of each core next to each other.
  std::vector<int> cpus() const;
  std::optional<std::uint64_t> memory_bytes() const;

  /// The addresses of the NVIDIA GPUs in ascending order, which is also nvidia-smi's order.
  std::vector<PciAddress> nvidia_gpus() const;

  /// Sets `numa` and `cpus`. A device that hwloc does not know is near every CPU.
  void locate(PciAddress address, Gpu& gpu) const;

  /// Sets `uuid`, `model` and `memory_bytes`, as far as hwloc's GPU plug-ins recorded them.
  void identify(PciAddress address, Gpu& gpu) const;

  PciPath path_between(PciAddress from, PciAddress to) const;

  /// The NVLinks between each pair of `gpus`. Nothing if hwloc recorded no bandwidths.
  std::optional<std::vector<std::vector<int>>> nvlinks(const std::vector<PciAddress>& gpus) const;

 private:
  Machine();

  std::shared_ptr<hwloc_topology> topology_;
};

}  // namespace corral::detail
