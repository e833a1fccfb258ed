#include "scheduler/topology/discovery.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include <fmt/core.h>

#include "runtime/environment.h"
#include "runtime/error.h"
#include "runtime/text.h"
#include "scheduler/topology/cgroup.h"
#include "scheduler/topology/cuda.h"
#include "scheduler/topology/machine.h"
#include "scheduler/topology/nvml.h"

namespace corral::detail {
namespace {

int nvlinks_between(const NvmlDevice* from, const NvmlDevice* to) {
  if (from == nullptr || to == nullptr || from->mig || to->mig) return 0;
  const auto direct = [](const NvmlDevice& near, const NvmlDevice& far) {
    const auto found = near.nvlinks_to_gpus.find(far.pci);
    return found == near.nvlinks_to_gpus.end() ? 0 : found->second;
  };
  return std::min(direct(*from, *to), direct(*to, *from)) +
         std::min(from->nvlinks_to_switches, to->nvlinks_to_switches);
}

class Discovery {
 public:
  explicit Discovery(std::string_view gpu_advice) : gpu_advice_(gpu_advice) {}

  Topology run() {
    describe_host();
    if (cuda_.driver_works) ask_nvml();
    if (cuda_shows_a_slice()) {
      explain_mig();
    } else {
      explain_visibility();
    }
    if (!cuda_.failure.empty()) node_.notes.push_back(cuda_.failure);
    for (const CudaDevice& device : cuda_.by_ordinal) add_gpu(device);
    if (!cuda_.by_ordinal.empty()) {
      for (const NvmlDevice& device : nvml_) add_slices(device);
    }
    std::ranges::sort(found_, {}, [](const Found& entry) {
      return std::pair(entry.gpu.number, entry.gpu.slice);
    });
    for (const Found& entry : found_) add_to_node(entry);
    add_hidden_gpus();
    return node_;
  }

 private:
  struct Found {
    Gpu gpu;
    PciAddress pci;
    const NvmlDevice* managed;
  };

  void describe_host() {
    const CgroupLimits limits = read_cgroup_limits();
    node_.cpus = machine_.cpus();
    const int count = static_cast<int>(node_.cpus.size());
    node_.cpu_capacity = std::min(count, limits.cpus.value_or(count));
    node_.memory_bytes = machine_.memory_bytes();
    if (limits.memory_bytes && (!node_.memory_bytes || limits.memory_bytes < node_.memory_bytes)) {
      node_.memory_bytes = limits.memory_bytes;
    }
    if (struct statvfs shm{}; ::statvfs("/dev/shm", &shm) == 0)
      node_.dev_shm_bytes = shm.f_bavail * shm.f_frsize;
    node_.cuda = cuda_versions();
    node_.mps = mps_is_running();
  }

  bool cuda_shows(const NvmlDevice& device) const {
    return std::ranges::count(cuda_.by_ordinal, device.pci, &CudaDevice::pci) > 0;
  }

  bool cuda_shows_a_slice() const {
    return std::ranges::any_of(
        nvml_, [&](const NvmlDevice& device) { return device.mig && cuda_shows(device); });
  }

  void explain_mig() {
    const auto left_out = [&](const NvmlDevice& device) {
      return !cuda_shows(device) && (!device.mig || visible_);
    };
    if (visible_.value_or("").starts_with("MIG-") || std::ranges::none_of(nvml_, left_out)) return;
    node_.notes.emplace_back(
        "CUDA shows no other GPU to a process that can see a MIG slice, so some are left out; "
        "set CUDA_VISIBLE_DEVICES to the UUIDs of whole GPUs, or of slices ('nvidia-smi -L')");
  }

  /// Records the GPUs that only CUDA_VISIBLE_DEVICES hides, since other runs use those and the CPUs
  /// near them. A job that is confined to its own CPUs need not leave any for others.
  void add_hidden_gpus() {
    if (!visible_ || std::ssize(node_.cpus) < ::sysconf(_SC_NPROCESSORS_ONLN)) return;
    for (const NvmlDevice& device : nvml_) {
      if (std::ranges::count(node_.gpus, device.index, &Gpu::number) > 0) continue;
      machine_.locate(device.pci, node_.hidden_gpus.emplace_back(Gpu{.number = device.index}));
    }
  }

  /// Adds a note if CUDA_VISIBLE_DEVICES is the reason for missing GPUs. CUDA silently ignores a
  /// bad entry and all entries after it.
  void explain_visibility() {
    if (!visible_) return;
    const std::vector<std::string_view> entries = split(*visible_, ',');
    const std::size_t shown = cuda_.by_ordinal.size();
    if (trim(*visible_).empty() || *visible_ == "-1" || *visible_ == "NoDevFiles") {
      node_.notes.push_back(
          fmt::format("CUDA_VISIBLE_DEVICES is '{}', which hides every GPU; unset it, or {}",
                      *visible_, gpu_advice_));
    } else if (!cuda_.driver_works || shown >= entries.size()) {
      return;
    } else if (const auto twice = repeated_in(entries)) {
      node_.notes.push_back(
          fmt::format("CUDA_VISIBLE_DEVICES names '{}' twice; list each GPU once", *twice));
    } else if (!trim(entries[shown]).empty() || shown + 1 < entries.size()) {
      node_.notes.push_back(
          fmt::format("entry '{}' of CUDA_VISIBLE_DEVICES={} names no single GPU, so CUDA "
                      "ignores it and all after it; {}",
                      entries[shown], *visible_, remedy_for_entry(entries[shown])));
    }
  }

  std::string remedy_for_entry(std::string_view entry) const {
    std::vector<std::string> matches;
    for (const NvmlDevice& device : nvml_) {
      if (entry.starts_with("GPU-") && device.uuid.starts_with(entry))
        matches.push_back(fmt::format("{} (GPU {})", device.uuid, device.index));
    }
    return matches.size() < 2 ? "correct or remove it" : "give more of one of " + join(matches);
  }

  static std::optional<std::string_view> repeated_in(std::vector<std::string_view> entries) {
    std::ranges::sort(entries);
    const auto twice = std::ranges::adjacent_find(entries);
    return twice == entries.end() ? std::nullopt : std::optional(*twice);
  }

  void ask_nvml() {
    try {
      const Nvml nvml;
      nvml_ = nvml.devices();
      usage_ = nvml.usage();
    } catch (const Error& error) {
      node_.notes.push_back(fmt::format(
          "NVML is unavailable ({}), so NVLinks, MIG slices and other programs' use of GPUs are "
          "unknown; in a container, add 'utility' to NVIDIA_DRIVER_CAPABILITIES",
          error.what()));
    }
  }

  void add_gpu(const CudaDevice& device) {
    auto managed = std::ranges::find(nvml_, device.uuid, &NvmlDevice::uuid);
    if (managed == nvml_.end()) managed = std::ranges::find(nvml_, device.pci, &NvmlDevice::pci);
    const bool known = managed != nvml_.end();
    if (known && managed->mig) return;
    const int number = known ? managed->index : position_on_bus(device.pci);
    if (device.mode == ComputeMode::prohibited) {
      node_.notes.push_back(
          fmt::format("GPU {0} is left out: its compute mode is prohibited; "
                      "'nvidia-smi -i {0} -c DEFAULT' allows it",
                      number));
      return;
    }
    found_.push_back({{.number = number,
                       .uuid = device.uuid,
                       .model = device.model,
                       .memory_bytes = device.memory_bytes,
                       .exclusive = device.mode == ComputeMode::exclusive,
                       .display = known && managed->display},
                      device.pci,
                      known ? &*managed : nullptr});
  }

  /// CUDA shows a process at most one MIG slice. So the slices come from NVML, and
  /// CUDA_VISIBLE_DEVICES is applied to them here.
  void add_slices(const NvmlDevice& device) {
    if (!device.mig) return;
    if (device.slices.empty()) {
      node_.notes.push_back(
          fmt::format("GPU {} is left out: it is in MIG mode and has no slices", device.index));
    }

    for (const MigSlice& slice : device.slices) {
      const auto selects = [&](std::string_view entry) {
        if (entry.starts_with("MIG-")) return entry.size() > 4 && slice.uuid.starts_with(entry);
        return cuda_shows(device) ||
               (entry.starts_with("GPU-") && entry.size() > 4 && device.uuid.starts_with(entry));
      };
      if (visible_ && std::ranges::none_of(split(*visible_, ','), selects)) continue;
      found_.push_back({{.number = device.index,
                         .slice = slice.index,
                         .uuid = slice.uuid,
                         .model = slice.model,
                         .memory_bytes = slice.memory_bytes},
                        device.pci,
                        &device});
    }
  }

  /// nvidia-smi numbers GPUs in bus order.
  int position_on_bus(PciAddress address) const {
    std::vector<PciAddress> bus = machine_.nvidia_gpus();
    for (const CudaDevice& device : cuda_.by_ordinal) {
      if (std::ranges::count(bus, device.pci) == 0) bus.push_back(device.pci);
    }
    return static_cast<int>(
        std::ranges::count_if(bus, [&](PciAddress other) { return other < address; }));
  }

  void add_to_node(const Found& entry) {
    Gpu& gpu = node_.gpus.emplace_back(entry.gpu);
    gpu.pci_address = entry.pci.to_string();
    gpu.usage = usage_[gpu.uuid];
    if (entry.managed != nullptr) {
      gpu.ecc_errors = entry.managed->ecc_errors;
      // NVML, like CUDA, lists the GPUs that this process may open, in bus order.
      gpu.cuda_index = static_cast<int>(entry.managed - nvml_.data());
    }
    machine_.locate(entry.pci, gpu);
    std::vector<Link>& row = node_.links.emplace_back();
    for (const Found& other : found_) {
      row.push_back(other.pci == entry.pci ? Link{}
                                           : Link{nvlinks_between(entry.managed, other.managed),
                                                  machine_.path_between(entry.pci, other.pci)});
    }
  }

  const std::optional<std::string> visible_ = get_env("CUDA_VISIBLE_DEVICES");
  const Machine machine_ = Machine::current();
  const CudaDevices cuda_ = list_cuda_devices_for_trials();
  std::vector<NvmlDevice> nvml_;
  std::map<std::string, GpuUsage> usage_;
  std::vector<Found> found_;
  Topology node_;
  std::string_view gpu_advice_;
};

}  // namespace

Topology discover_topology(std::string_view gpu_advice) { return Discovery(gpu_advice).run(); }

}  // namespace corral::detail
