#include "scheduler/topology/nvml.h"

#include <algorithm>
#include <array>

#include "runtime/error.h"

namespace corral::detail {
namespace {

// From nvml.h. They are restated so that corral builds without it; the tests' stand-in library is
// built against the real header.
constexpr int kNvmlSuccess = 0;
constexpr int kInsufficientSize = 7;
constexpr int kGpuIsLost = 15;
constexpr int kResetRequired = 16;
constexpr unsigned kUncorrectedErrors = 1;
constexpr unsigned kSinceDriverLoad = 0;
constexpr unsigned kMaxNvlinks = 36;
constexpr unsigned kRemoteGpu = 0;
constexpr unsigned kRemoteCpu = 1;
constexpr unsigned kRemoteUnknown = 0xFF;
constexpr unsigned kFieldNvlinkState = 165;

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain;
  unsigned bus;
  unsigned device;
  std::array<unsigned, 2> ids;
  std::array<char, 32> bus_id;

  PciAddress address() const { return {domain, bus, device}; }
};

struct Memory {
  std::uint64_t total;
  std::uint64_t free;
  std::uint64_t used;  ///< Includes what the driver reserves.
};

struct MemoryV2 {
  unsigned version = sizeof(MemoryV2) | (2U << 24U);
  std::uint64_t total = 0;
  std::uint64_t reserved = 0;
  std::uint64_t free = 0;
  std::uint64_t used = 0;
};

struct Utilization {
  unsigned gpu;
  unsigned memory;
};

struct alignas(8) FieldValue {
  unsigned field;
  unsigned scope;
  std::int64_t timestamp;
  std::int64_t latency;
  int type;
  int status;
  unsigned value;
};

SharedLibrary open_nvml() {
  const auto library = SharedLibrary::open({"libnvidia-ml.so.1"});
  if (!library) throw Error("libnvidia-ml.so.1 was not found");
  const int status = library->call("nvmlInit_v2");
  if (status != kNvmlSuccess) throw Error(library->describe("nvmlErrorString", status));
  return *library;
}

}  // namespace

Nvml::Nvml() : library_(open_nvml()) {}

std::optional<Nvml> Nvml::if_usable() {
  try {
    return Nvml();
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::vector<NvmlDevice> Nvml::devices() const {
  const std::map<int, Handle> handles = gpu_handles();
  std::vector<NvmlDevice> devices;
  for (const auto& [index, gpu] : handles) {
    PciInfo pci{};
    unsigned display = 0;
    unsigned mig = 0;
    unsigned pending_mig = 0;
    library_.call("nvmlDeviceGetPciInfo_v3", gpu, &pci);
    library_.call("nvmlDeviceGetDisplayActive", gpu, &display);
    library_.call("nvmlDeviceGetMigMode", gpu, &mig, &pending_mig);
    NvmlDevice device{.index = index,
                      .uuid = text_of("nvmlDeviceGetUUID", gpu),
                      .pci = pci.address(),
                      .display = display != 0,
                      .mig = mig != 0};
    count_ecc_errors(gpu, device.ecc_errors);
    for (const auto& [slice_index, slice] : slice_handles(gpu)) {
      Memory memory{};
      const bool sized = library_.call("nvmlDeviceGetMemoryInfo", slice, &memory) == kNvmlSuccess;
      device.slices.push_back({slice_index, text_of("nvmlDeviceGetUUID", slice),
                               text_of("nvmlDeviceGetName", slice),
                               sized ? std::optional(memory.total) : std::nullopt});
    }
    devices.push_back(std::move(device));
  }
  for (NvmlDevice& device : devices) count_nvlinks(handles.at(device.index), devices, device);
  return devices;
}

std::map<std::string, GpuUsage> Nvml::usage() const {
  std::map<std::string, GpuUsage> usage;
  for (const auto& [index, gpu] : gpu_handles()) {
    usage[text_of("nvmlDeviceGetUUID", gpu)] = usage_of(gpu);
    for (const auto& [slice_index, slice] : slice_handles(gpu)) {
      usage[text_of("nvmlDeviceGetUUID", slice)] = usage_of(slice);
    }
  }
  return usage;
}

std::optional<std::uint64_t> Nvml::used_bytes(const Gpu& gpu) const {
  Handle handle = nullptr;
  if (library_.call("nvmlDeviceGetHandleByIndex_v2", static_cast<unsigned>(gpu.number), &handle) !=
      kNvmlSuccess)
    return std::nullopt;
  return used_bytes_of(gpu.slice ? slice_handles(handle)[*gpu.slice] : handle);
}

std::optional<GpuFault> Nvml::fault_of(const Gpu& gpu) const {
  using Kind = GpuFault::Kind;
  Handle handle = nullptr;
  std::uint64_t ecc_errors = 0;
  int status =
      library_.call("nvmlDeviceGetHandleByIndex_v2", static_cast<unsigned>(gpu.number), &handle);
  if (status == kNvmlSuccess) status = count_ecc_errors(handle, ecc_errors);
  if (status == kGpuIsLost) return GpuFault{gpu.uuid, Kind::gone, "has fallen off the bus"};
  if (status == kResetRequired) return GpuFault{gpu.uuid, Kind::faulty, "needs a reset"};
  if (ecc_errors <= gpu.ecc_errors) return std::nullopt;
  return GpuFault{gpu.uuid, Kind::faulty, "has had an uncorrectable ECC error"};
}

int Nvml::count_ecc_errors(Handle gpu, std::uint64_t& count) const {
  return library_.call("nvmlDeviceGetTotalEccErrors", gpu, kUncorrectedErrors, kSinceDriverLoad,
                       &count);
}

std::map<int, Nvml::Handle> Nvml::gpu_handles() const {
  unsigned count = 0;
  library_.call("nvmlDeviceGetCount_v2", &count);
  std::map<int, Handle> handles;
  for (unsigned index = 0; index < count; ++index) {
    Handle gpu = nullptr;
    if (library_.call("nvmlDeviceGetHandleByIndex_v2", index, &gpu) == kNvmlSuccess)
      handles.emplace(index, gpu);
  }
  return handles;
}

std::map<int, Nvml::Handle> Nvml::slice_handles(Handle gpu) const {
  unsigned count = 0;
  library_.call("nvmlDeviceGetMaxMigDeviceCount", gpu, &count);
  std::map<int, Handle> handles;
  for (unsigned index = 0; index < count; ++index) {
    Handle slice = nullptr;
    if (library_.call("nvmlDeviceGetMigDeviceHandleByIndex", gpu, index, &slice) == kNvmlSuccess) {
      handles.emplace(index, slice);
    }
  }
  return handles;
}

std::string Nvml::text_of(const char* function, Handle device) const {
  std::array<char, 96> text{};
  library_.call(function, device, text.data(), static_cast<unsigned>(text.size()));
  return text.data();
}

bool Nvml::nvlink_is_up(Handle gpu, unsigned link) const {
  unsigned up = 0;
  if (library_.call("nvmlDeviceGetNvLinkState", gpu, link, &up) == kNvmlSuccess) return up == 1;
  // Hopper and later report the state as a field value.
  FieldValue state{.field = kFieldNvlinkState, .scope = link};
  return library_.call("nvmlDeviceGetFieldValues", gpu, 1, &state) == kNvmlSuccess &&
         state.status == kNvmlSuccess && state.value == 1;
}

void Nvml::count_nvlinks(Handle gpu, const std::vector<NvmlDevice>& all, NvmlDevice& device) const {
  for (unsigned link = 0; link < kMaxNvlinks; ++link) {
    if (!nvlink_is_up(gpu, link)) continue;
    unsigned type = kRemoteUnknown;
    PciInfo remote{};
    library_.call("nvmlDeviceGetNvLinkRemoteDeviceType", gpu, link, &type);
    const bool located =
        library_.call("nvmlDeviceGetNvLinkRemotePciInfo_v2", gpu, link, &remote) == kNvmlSuccess;
    if (located && std::ranges::count(all, remote.address(), &NvmlDevice::pci) > 0) {
      ++device.nvlinks_to_gpus[remote.address()];
    } else if (type != kRemoteGpu && type != kRemoteCpu) {
      ++device.nvlinks_to_switches;  // Virtual machines hide the switch; NCCL assumes one too.
    }
  }
}

std::optional<std::uint64_t> Nvml::used_bytes_of(Handle device) const {
  if (MemoryV2 memory; library_.call("nvmlDeviceGetMemoryInfo_v2", device, &memory) == kNvmlSuccess)
    return memory.used;
  if (Memory old{}; library_.call("nvmlDeviceGetMemoryInfo", device, &old) == kNvmlSuccess)
    return old.used;
  return std::nullopt;
}

GpuUsage Nvml::usage_of(Handle device) const {
  GpuUsage usage{.used_bytes = used_bytes_of(device).value_or(0)};
  if (Utilization rates{};
      library_.call("nvmlDeviceGetUtilizationRates", device, &rates) == kNvmlSuccess)
    usage.busy_percent = static_cast<int>(rates.gpu);
  // Ask only for the number of processes. Their pids may belong to another PID namespace.
  unsigned count = 0;
  if (library_.call("nvmlDeviceGetComputeRunningProcesses_v3", device, &count,
                    static_cast<void*>(nullptr)) == kInsufficientSize) {
    usage.compute_processes = static_cast<int>(count);
  }
  return usage;
}

}  // namespace corral::detail
