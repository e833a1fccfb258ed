#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include <cuda_runtime_api.h>

#include "machine.h"

namespace {

using stand_in::Line;

bool is_named_by(const Line& gpu, const std::string& entry) {
  for (int slice = -1; slice < gpu.get("slices"); ++slice) {
    if (entry.size() > 4 && gpu.uuid(slice).starts_with(entry)) return true;
  }
  return false;
}

/// Fastest first unless told otherwise, and then cut down by CUDA_VISIBLE_DEVICES: the list ends at
/// its first bad entry, and a repeat empties it.
std::vector<Line> find_visible() {
  std::vector<Line> all = stand_in::gpus();
  std::erase_if(all, [](const Line& gpu) { return gpu.get("forbidden") != 0; });
  const char* order = stand_in::variable("CUDA_DEVICE_ORDER");
  if (order == nullptr || std::string(order) != "PCI_BUS_ID") {
    std::ranges::stable_sort(all, std::greater(),
                             [](const Line& gpu) { return gpu.get("speed", gpu.gib()); });
  }
  const char* list = stand_in::variable("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return all;
  std::vector<Line> chosen;
  std::istringstream entries(list);
  for (std::string entry; std::getline(entries, entry, ',');) {
    std::vector<Line> named;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (entry == std::to_string(i) || is_named_by(all[i], entry)) named.push_back(all[i]);
    }
    if (named.size() != 1) break;
    if (std::ranges::count(chosen, named[0].uuid(), [](const Line& gpu) { return gpu.uuid(); }) > 0)
      return {};
    chosen.push_back(named[0]);
  }
  return chosen;
}

/// Read once, as CUDA does. A process that can see a MIG slice sees only that one.
const std::vector<Line>& visible() {
  static const std::vector<Line> devices = [] {
    const std::vector<Line> found = find_visible();
    const auto sliced =
        std::ranges::find_if(found, [](const Line& gpu) { return gpu.get("slices") > 0; });
    return sliced == found.end() ? found : std::vector<Line>{*sliced};
  }();
  return devices;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDeviceCount(int* count) {
  if (stand_in::fault("crash") != 0) std::raise(SIGKILL);
  while (stand_in::fault("hang") != 0) ::pause();
  if (const int error = stand_in::fault("cuda_error")) return static_cast<cudaError_t>(error);
  if (visible().empty()) return cudaErrorNoDevice;
  *count = static_cast<int>(visible().size());
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const Line& gpu = visible().at(device);
  *properties = {};
  gpu.model().copy(properties->name, sizeof properties->name - 1);
  const std::array<unsigned char, 4> start{static_cast<unsigned char>(gpu.get("bus")), 0xab, 0xcd,
                                           0xef};
  std::memcpy(properties->uuid.bytes, start.data(), start.size());
  properties->totalGlobalMem = static_cast<std::size_t>(gpu.gib()) << 30U;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  std::snprintf(text, size, "0000:%02X:00.0", visible().at(device).get("bus"));
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (attribute != cudaDevAttrComputeMode) return cudaErrorInvalidValue;
  constexpr std::array kModes{cudaComputeModeDefault, cudaComputeModeExclusiveProcess,
                              cudaComputeModeProhibited};
  *value = kModes.at(visible().at(device).get("mode"));
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return device >= 0 && device < std::ssize(visible()) ? cudaSuccess : cudaErrorInvalidDevice;
}

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorInvalidDevice) return "invalid device ordinal";
  return error == cudaErrorNoDevice ? "no CUDA-capable device is detected" : "a stand-in fault";
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
