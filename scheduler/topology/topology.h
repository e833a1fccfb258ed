#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "scheduler/topology/cuda.h"

namespace corral::detail {

/// The PCIe path between two GPUs, from worst to best, under nvidia-smi's names.
enum class PciPath : std::uint8_t { unknown, sys, node, phb, pxb, pix };

struct Link {
  int nvlinks = 0;  ///< Direct, or through NVSwitch.
  PciPath pci = PciPath::unknown;

  /// Reads "NV4", "PIX" and so on.
  static std::optional<Link> parse(std::string_view name);
  std::string name() const;

  /// Ranks links: 10 for each NVLink, else 5 (PIX) down to 1 (SYS). A convention, not a bandwidth.
  int score() const { return nvlinks > 0 ? 10 * nvlinks : static_cast<int>(pci); }

  bool operator==(const Link&) const = default;
};

/// The use of one GPU or slice by all processes together.
struct GpuUsage {
  std::uint64_t used_bytes = 0;
  int compute_processes = 0;
  std::optional<int> busy_percent{};  ///< Of the last moment, in which some kernel was running.

  bool operator==(const GpuUsage&) const = default;
};

/// A whole GPU or a MIG slice. Its identity is its UUID; its number is only for people.
struct Gpu {
  int number = 0;            ///< As nvidia-smi numbers it. Slices have their GPU's.
  std::optional<int> slice;  ///< Its MIG index.
  std::string uuid;
  std::string model;
  std::optional<std::uint64_t> memory_bytes;
  std::string pci_address;
  std::optional<int> numa;
  std::vector<int> cpus;   ///< The usable CPUs near it, with the threads of a core side by side.
  bool exclusive = false;  ///< In exclusive-process compute mode.
  bool display = false;    ///< Drives a screen.
  GpuUsage usage;          ///< At the time of discovery.

  std::uint64_t ecc_errors = 0;  ///< Uncorrectable errors at the time of discovery.

  /// The GPU's index for CUDA_VISIBLE_DEVICES, in bus order. It differs from `number` where a
  /// container or a job may open only some GPUs. If it is not set, `number` applies.
  std::optional<int> cuda_index;

  /// "3", or "3:1" for a slice.
  std::string name() const;

  bool operator==(const Gpu&) const = default;
};

/// Names a GPU among those of all nodes.
struct GpuId {
  std::string node;
  std::string uuid;

  auto operator<=>(const GpuId&) const = default;
};

/// What corral may use on one node. A capacity that is not known sets no limit.
struct Topology {
  bool simulated = false;  ///< Built from a file or a GPU count, rather than discovered.
  std::vector<Gpu> gpus;
  std::vector<std::vector<Link>> links;  ///< Symmetric, by position in `gpus`.
  std::vector<int> cpus;
  std::optional<int> cpu_capacity;  ///< Fewer than `cpus` under a cgroup quota.
  std::optional<std::uint64_t> memory_bytes;
  std::optional<std::uint64_t> dev_shm_bytes;
  std::vector<std::string> notes;  ///< What was left out or could not be learnt, and why.

  std::vector<Gpu> hidden_gpus;  ///< GPUs left to other runs, which keep their share of the CPUs.
  std::string name;              ///< Set only for a node of a batch job.
  CudaVersions cuda;
  bool mps = false;  ///< Whether NVIDIA's Multi-Process Service runs.

  /// A sentence on how to get GPUs from the batch system. It is shown if a named node has none.
  std::string gpu_advice;

  /// `gpus`, and then `hidden_gpus`.
  std::vector<Gpu> all_gpus() const;

  /// Removes the GPUs whose entry in `kept` is false.
  void keep(const std::vector<bool>& kept);
};

/// All that a run has: this machine, or the nodes of an allocation. Never empty.
using Nodes = std::vector<Topology>;

std::size_t count_gpus(const Nodes& nodes);

inline bool is_allocation(const Nodes& nodes) { return !nodes.at(0).name.empty(); }

inline constexpr int kMaxGpus = 64;
inline constexpr int kMaxCpuNumber = 8191;

/// A node of identical 80 GiB GPUs, all joined by NVLink, with 8 CPUs and 128 GiB for each. From
/// four GPUs up they are split over two NUMA nodes.
Topology simulated_node(int gpus);

/// A made-up UUID for a simulated GPU. CUDA knows no such device.
std::string simulated_uuid(int number);

std::vector<int> numbers_of(const std::vector<Gpu>& gpus);
std::vector<std::string> uuids_of(const std::vector<Gpu>& gpus);
std::string names_of(const std::vector<Gpu>& gpus);

/// The subject of a sentence in the singular: "GPU 3", or "each of GPUs 3,4".
std::string each_of(const std::vector<Gpu>& gpus);

/// Reads a list such as "0-3,8".
std::optional<std::vector<int>> parse_cpu_list(std::string_view text);
std::string format_cpu_list(std::vector<int> cpus);

}  // namespace corral::detail
