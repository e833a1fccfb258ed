// NVML. It reads the machine's file at every call, so a test may change the machine under it.

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <cstdio>
#include <map>
#include <mutex>
#include <utility>

#include "model/context_table.h"

using namespace stand_in;

struct nvmlDevice_st {
  unsigned index;
  int slice;  ///< -1 for the whole GPU.
};

namespace {

constexpr unsigned long long kReservedBytes = 600ULL << 20U;
constexpr unsigned long long kSliceBytes = 10ULL << 30U;

nvmlDevice_t handle_of(unsigned index, int slice) {
  static std::mutex mutex;
  static auto& handles = *new std::map<std::pair<unsigned, int>, nvmlDevice_st>();
  const std::scoped_lock lock(mutex);
  return &(handles[{index, slice}] = {index, slice});
}

/// Gives the handle's GPU to `answer`, unless it has gone.
template <class Answer>
nvmlReturn_t about(nvmlDevice_t device, const Answer& answer) {
  const std::vector<Gpu> gpus = read_machine().gpus;
  if (device->index >= gpus.size()) return NVML_ERROR_INVALID_ARGUMENT;
  if (gpus[device->index].is_lost()) return NVML_ERROR_GPU_IS_LOST;
  return answer(gpus[device->index]);
}

template <class T, class Value>
nvmlReturn_t give(T* target, const Value& value) {
  *target = static_cast<T>(value);
  return NVML_SUCCESS;
}

nvmlReturn_t give_text(char* target, unsigned size, const std::string& text) {
  std::snprintf(target, size, "%s", text.c_str());
  return text.size() < size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t give_address(nvmlPciInfo_t* pci, std::int64_t bus) {
  *pci = {.bus = static_cast<unsigned>(bus)};
  std::snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, pci->bus, 0);
  return NVML_SUCCESS;
}

nvmlMemory_v2_t memory_of(const Gpu& gpu, nvmlDevice_t device) {
  const unsigned long long total = device->slice < 0 ? gpu.memory_bytes() : kSliceBytes;
  const unsigned long long used = usage_of(gpu).bytes;
  return {nvmlMemory_v2, total, kReservedBytes, total - kReservedBytes - used, used};
}

bool goes_to_peer(const Gpu& gpu, unsigned link) { return std::cmp_less(link, gpu.peer_links); }

bool is_up(const Gpu& gpu, unsigned link) { return link < gpu.peer_links + gpu.switch_links; }

}  // namespace

nvmlReturn_t nvmlInit_v2() { return static_cast<nvmlReturn_t>(read_machine().nvml_error); }

nvmlReturn_t nvmlInitWithFlags(unsigned) { return nvmlInit_v2(); }

nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }

const char* nvmlErrorString(nvmlReturn_t error) {
  if (error == NVML_ERROR_GPU_IS_LOST) return "GPU is lost";
  return error == NVML_ERROR_DRIVER_NOT_LOADED ? "Driver Not Loaded" : "Unknown Error";
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return give(version, read_machine().driver);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  return give(count, read_machine().gpus.size());
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  return about(handle_of(index, -1), [&](const Gpu& gpu) {
    return gpu.forbidden != 0 ? NVML_ERROR_NO_PERMISSION : give(device, handle_of(index, -1));
  });
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* address, nvmlDevice_t* device) {
  const std::string wanted = address;
  for (const Gpu& gpu : read_machine().gpus) {
    if (gpu.bus == std::stoi(wanted.substr(wanted.find(':') + 1), nullptr, 16))
      return nvmlDeviceGetHandleByIndex_v2(gpu.number, device);
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned size) {
  return about(device, [&](const Gpu& gpu) {
    return give_text(uuid, size, device->slice < 0 ? gpu.uuid() : gpu.slice_uuid(device->slice));
  });
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned size) {
  return about(device, [&](const Gpu& gpu) {
    return give_text(name, size, gpu.model() + (device->slice < 0 ? "" : " MIG 1g.10gb"));
  });
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  return about(device, [&](const Gpu& gpu) { return give_address(pci, gpu.bus); });
}

nvmlReturn_t nvmlDeviceGetDisplayActive(nvmlDevice_t device, nvmlEnableState_t* active) {
  return about(device, [&](const Gpu& gpu) { return give(active, gpu.display); });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return about(device, [&](const Gpu& gpu) { return give(memory, memory_of(gpu, device)); });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return about(device, [&](const Gpu& gpu) {
    const nvmlMemory_v2_t all = memory_of(gpu, device);
    return give(memory, nvmlMemory_t{all.total, all.free, all.used + all.reserved});
  });
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long* count) {
  const bool is_played = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC;
  return about(device, [&](const Gpu& gpu) { return give(count, is_played ? gpu.ecc_errors : 0); });
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return about(device, [&](const Gpu& gpu) { return give(&rates->gpu, gpu.busy_percent); });
}

/// Only the count is played.
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t*) {
  return about(device, [&](const Gpu& gpu) {
    *count = usage_of(gpu).processes;
    return *count == 0 ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
  });
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  return about(device, [&](const Gpu& gpu) {
    if (gpu.slices == 0) return NVML_ERROR_NOT_SUPPORTED;
    *current = *pending = NVML_DEVICE_MIG_ENABLE;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t, unsigned* count) {
  return give(count, 7);
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t* slice) {
  return about(device, [&](const Gpu& gpu) {
    if (std::cmp_greater_equal(index, gpu.slices)) return NVML_ERROR_NOT_FOUND;
    return give(slice, handle_of(device->index, static_cast<int>(index)));
  });
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t* state) {
  if (link >= NVML_NVLINK_MAX_LINKS) return NVML_ERROR_INVALID_ARGUMENT;
  return about(device, [&](const Gpu& gpu) {
    if (gpu.hopper != 0 || !is_up(gpu, link)) return NVML_ERROR_NOT_SUPPORTED;
    return give(state, NVML_FEATURE_ENABLED);
  });
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int, nvmlFieldValue_t* field) {
  return about(device, [&](const Gpu& gpu) {
    const bool known = field->fieldId == NVML_FI_DEV_NVLINK_GET_STATE && gpu.hopper != 0;
    field->nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    return give(&field->value.uiVal,
                is_up(gpu, field->scopeId) ? NVML_NVLINK_STATE_ACTIVE : NVML_NVLINK_STATE_INACTIVE);
  });
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t* type) {
  return about(device, [&](const Gpu& gpu) {
    return give(type, goes_to_peer(gpu, link) ? NVML_NVLINK_DEVICE_TYPE_GPU
                                              : NVML_NVLINK_DEVICE_TYPE_SWITCH);
  });
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t* pci) {
  return about(device, [&](const Gpu& gpu) {
    return goes_to_peer(gpu, link) ? give_address(pci, gpu.peer) : NVML_ERROR_NOT_SUPPORTED;
  });
}

/// PyTorch's Python code calls it by this older name.
extern "C" nvmlReturn_t nvmlInit() { return nvmlInit_v2(); }

/// PyTorch lists the processes in its out-of-memory error, if there are any.
extern "C" nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t, unsigned* count,
                                                             nvmlProcessInfo_v1_t*) {
  return give(count, 0);
}
