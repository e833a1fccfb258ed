#include <nvml.h>

#include "machine.h"

/// What a handle points to.
struct nvmlDevice_st {  // NOLINT(readability-identifier-naming)
  unsigned index;
  int slice;
};

namespace {

using stand_in::Line;

nvmlDevice_t handle_of(unsigned index, int slice) {
  static std::map<std::pair<unsigned, int>, nvmlDevice_st> handles;
  return &(handles[{index, slice}] = {index, slice});
}

Line gpu_of(nvmlDevice_t device) { return stand_in::gpus().at(device->index); }

bool goes_to_peer(nvmlDevice_t device, unsigned link) {
  return static_cast<int>(link) < gpu_of(device).get("peer_links");
}

bool is_up(nvmlDevice_t device, unsigned link) {
  return static_cast<int>(link) <
         gpu_of(device).get("peer_links") + gpu_of(device).get("switch_links");
}

nvmlReturn_t locate(int bus, nvmlPciInfo_t* pci) {
  *pci = {};
  pci->bus = bus;
  std::snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, bus, 0);
  return NVML_SUCCESS;
}

nvmlReturn_t copy(const std::string& text, char* target, unsigned size) {
  return std::snprintf(target, size, "%s", text.c_str()) < static_cast<int>(size)
             ? NVML_SUCCESS
             : NVML_ERROR_INSUFFICIENT_SIZE;
}

constexpr unsigned long long kMiB = 1ULL << 20U;
constexpr unsigned long long kReservedBytes = 600 * kMiB;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
nvmlReturn_t nvmlInit_v2() { return static_cast<nvmlReturn_t>(stand_in::fault("nvml_error")); }

const char* nvmlErrorString(nvmlReturn_t /*error*/) { return "Driver Not Loaded"; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = stand_in::gpus().size();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  if (stand_in::gpus().at(index).get("forbidden") != 0) return NVML_ERROR_NO_PERMISSION;
  *device = handle_of(index, -1);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned size) {
  return copy(gpu_of(device).uuid(device->slice), uuid, size);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned size) {
  return copy(gpu_of(device).model() + (device->slice < 0 ? "" : " MIG 1g.10gb"), name, size);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  return locate(gpu_of(device).get("bus"), pci);
}

nvmlReturn_t nvmlDeviceGetDisplayActive(nvmlDevice_t device, nvmlEnableState_t* active) {
  *active = gpu_of(device).get("display") != 0 ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  memory->total = 1024 * kMiB * (device->slice < 0 ? gpu_of(device).gib() : 10);
  memory->used = kReservedBytes + (kMiB * gpu_of(device).get("used_mib"));
  memory->free = memory->total - memory->used;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  nvmlMemory_t old{};
  nvmlDeviceGetMemoryInfo(device, &old);
  *memory = {nvmlMemory_v2, old.total, kReservedBytes, old.free, old.used - kReservedBytes};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* /*processes*/) {
  *count = gpu_of(device).get("processes");
  return *count == 0 ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  if (gpu_of(device).get("slices") == 0) return NVML_ERROR_NOT_SUPPORTED;
  *current = *pending = NVML_DEVICE_MIG_ENABLE;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t /*device*/, unsigned* count) {
  *count = 7;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t* slice) {
  if (static_cast<int>(index) >= gpu_of(device).get("slices")) return NVML_ERROR_NOT_FOUND;
  *slice = handle_of(device->index, static_cast<int>(index));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t* state) {
  if (link >= NVML_NVLINK_MAX_LINKS) return NVML_ERROR_INVALID_ARGUMENT;
  if (gpu_of(device).get("hopper") != 0 || !is_up(device, link)) return NVML_ERROR_NOT_SUPPORTED;
  *state = NVML_FEATURE_ENABLED;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int /*count*/, nvmlFieldValue_t* field) {
  const bool known =
      field->fieldId == NVML_FI_DEV_NVLINK_GET_STATE && gpu_of(device).get("hopper") != 0;
  field->nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
  field->value.uiVal =
      is_up(device, field->scopeId) ? NVML_NVLINK_STATE_ACTIVE : NVML_NVLINK_STATE_INACTIVE;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t* type) {
  *type = goes_to_peer(device, link) ? NVML_NVLINK_DEVICE_TYPE_GPU : NVML_NVLINK_DEVICE_TYPE_SWITCH;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t* pci) {
  return goes_to_peer(device, link) ? locate(gpu_of(device).get("peer"), pci)
                                    : NVML_ERROR_NOT_SUPPORTED;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
