#include "corral/scheduler/topology/cuda.h"

#include <array>

#include <fmt/core.h>

#include "corral/scheduler/topology/shared_library.h"

namespace corral::detail {
namespace {

// From driver_types.h. They are restated so that corral builds without CUDA's headers; the tests'
// stand-in library is built against the real ones.
constexpr int kSuccess = 0;
constexpr int kStubLibrary = 34;
constexpr int kInsufficientDriver = 35;
constexpr int kNoDevice = 100;
constexpr int kSystemNotReady = 802;
constexpr int kDriverMismatch = 803;
constexpr int kCompatNotSupported = 804;
constexpr int kAttributeComputeMode = 20;
constexpr int kModeDefault = 0;
constexpr int kModeProhibited = 2;

/// The start of cudaDeviceProp, which has not moved since CUDA 10, and room for any version's rest.
struct DeviceProperties {
  std::array<char, 256> name;
  std::array<unsigned char, 16> uuid;
  std::array<char, 8> luid;
  unsigned luid_node_mask;
  std::size_t total_memory;
  std::array<char, 4096> rest;
};

/// The runtime that ranks will use comes first, by name so that LD_LIBRARY_PATH counts.
std::optional<SharedLibrary> open_runtime() {
  std::vector<std::string> names{"libcudart.so.13", "libcudart.so.12", "libcudart.so"};
#ifdef CORRAL_CUDART_PATH
  const std::string path = CORRAL_CUDART_PATH;
  names.insert(names.begin(), {path.substr(path.rfind('/') + 1), path});
#endif
  return SharedLibrary::open(names);
}

std::string_view remedy_for(int status) {
  switch (status) {
    case kStubLibrary:
      return "take CUDA's stubs folder out of LD_LIBRARY_PATH";
    case kInsufficientDriver:
      return "the NVIDIA driver is missing or older than this CUDA runtime; in a container, start "
             "it with --gpus";
    case kNoDevice:
      return "check nvidia-smi and CUDA_VISIBLE_DEVICES";
    case kSystemNotReady:
      return "start nvidia-fabricmanager";
    case kDriverMismatch:
    case kCompatNotSupported:
      return "the driver's library and kernel module differ; reboot, or remove the compat package";
    default:
      return "check nvidia-smi";
  }
}

std::string format_uuid(const std::array<unsigned char, 16>& bytes) {
  std::string uuid = "GPU";
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    uuid += fmt::format("{}{:02x}", starts_group ? "-" : "", bytes.at(i));
  }
  return uuid;
}

int read_device(const SharedLibrary& cuda, int ordinal, CudaDevice& device) {
  DeviceProperties properties{};
  int status = cuda.call("cudaGetDeviceProperties_v2", &properties, ordinal);  // CUDA 12's name.
  if (status == SharedLibrary::kMissing)
    status = cuda.call("cudaGetDeviceProperties", &properties, ordinal);
  std::array<char, 32> bus_id{};
  cuda.call("cudaDeviceGetPCIBusId", bus_id.data(), static_cast<int>(bus_id.size()), ordinal);
  int mode = kModeDefault;
  cuda.call("cudaDeviceGetAttribute", &mode, kAttributeComputeMode, ordinal);

  device = {.uuid = format_uuid(properties.uuid),
            .model = properties.name.data(),
            .memory_bytes = properties.total_memory,
            .pci = PciAddress::parse(bus_id.data()).value_or(PciAddress{})};
  if (mode != kModeDefault) {
    device.mode = mode == kModeProhibited ? ComputeMode::prohibited : ComputeMode::exclusive;
  }
  return status;
}

}  // namespace

CudaDevices list_cuda_devices() {
  const std::optional<SharedLibrary> cuda = open_runtime();
  if (!cuda) {
    return {.failure =
                "the CUDA runtime (libcudart) was not found; build corral with a CUDA "
                "LibTorch, or add the runtime's folder to LD_LIBRARY_PATH"};
  }
  const auto failed = [&](std::string_view function, int status) {
    return CudaDevices{
        .failure = fmt::format("{} gave error {}, \"{}\"; {}", function, status,
                               cuda->describe("cudaGetErrorString", status), remedy_for(status)),
        .driver_works = status == kNoDevice};
  };
  int count = 0;  // A failing call leaves it unwritten.
  if (const int status = cuda->call("cudaGetDeviceCount", &count); status != kSuccess) {
    return failed("cudaGetDeviceCount", status);
  }
  if (count <= 0) return failed("cudaGetDeviceCount", kNoDevice);
  CudaDevices devices{.by_ordinal = std::vector<CudaDevice>(count), .driver_works = true};
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const int status = read_device(*cuda, ordinal, devices.by_ordinal[ordinal]);
    if (status != kSuccess) return failed("cudaGetDeviceProperties", status);
  }
  return devices;
}

bool cuda_is_initialised() {
  const auto driver = SharedLibrary::open({"libcuda.so.1"}, RTLD_NOLOAD);
  int count = 0;
  return driver && driver->call("cuDeviceGetCount", &count) == kSuccess;  // Fails before cuInit.
}

}  // namespace corral::detail
