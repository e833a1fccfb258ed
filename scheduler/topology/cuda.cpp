#include "scheduler/topology/cuda.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <numeric>

#include <fmt/core.h>

#include "runtime/environment.h"
#include "scheduler/topology/shared_library.h"

namespace corral::detail {
namespace {

// From driver_types.h and cuda.h, which agree on these. They are restated so that corral builds
// without CUDA's headers; the tests' stand-in libraries are built against the real ones.
constexpr int kSuccess = 0;
constexpr int kStubLibrary = 34;
constexpr int kInsufficientDriver = 35;
constexpr int kDeviceUnavailable = 46;
constexpr int kNoDevice = 100;
constexpr int kSystemNotReady = 802;
constexpr int kDriverMismatch = 803;
constexpr int kCompatNotSupported = 804;
constexpr int kAttributeComputeMode = 20;
constexpr int kModeDefault = 0;
constexpr int kModeProhibited = 2;

/// The errors that point to the GPU itself: no device, an invalid device, uncorrectable ECC and
/// NVLink errors, a contained hardware error, an illegal address, a launch that timed out or
/// failed, and "unknown".
constexpr std::array kErrorsOfAGpu{kNoDevice, 101, 214, 220, 226, 700, 702, 719, 999};

using UuidBytes = std::array<unsigned char, 16>;

/// The first fields of cudaDeviceProp, which have not moved since CUDA 10, followed by enough
/// padding for the remaining fields of any version.
struct DeviceProperties {
  std::array<char, 256> name;
  UuidBytes uuid;
  std::array<char, 8> luid;
  unsigned luid_node_mask;
  std::size_t total_memory;
  std::array<char, 4096> rest;
};

/// What the CUDA runtime or driver reports about one device.
struct RawDevice {
  DeviceProperties properties{};
  std::array<char, 32> bus_id{};
  int mode = kModeDefault;
};

std::optional<SharedLibrary> open_driver(int flags = 0) {
  return SharedLibrary::open({"libcuda.so.1"}, flags);
}

std::optional<SharedLibrary> loaded_runtime() {
  return SharedLibrary::open({"libcudart.so.13", "libcudart.so.12"}, RTLD_NOLOAD);
}

/// The CUDA runtime that trials will use. It is never searched for by name, since that would find
/// an installed toolkit's runtime, which trials may not use.
std::optional<SharedLibrary> runtime_of_trials() {
  if (const auto loaded = loaded_runtime()) return loaded;
  return SharedLibrary::open({get_env("CORRAL_CUDART").value_or(CORRAL_CUDART_PATH)});
}

std::string_view remedy_for(int status) {
  switch (status) {
    case kStubLibrary:
      return "take CUDA's stubs folder out of LD_LIBRARY_PATH";
    case kInsufficientDriver:
      return "the NVIDIA driver is missing or older than this CUDA runtime; "
             "in a container, start it with --gpus";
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

std::string describe_error(std::string_view function, int status, std::string_view words) {
  return fmt::format("{} gave error {}, \"{}\"", function, status, words);
}

std::string describe_driver_error(const SharedLibrary& driver, const char* function, int status) {
  const char* words = nullptr;
  driver.call("cuGetErrorString", status, &words);
  return describe_error(function, status, words == nullptr ? "unknown error" : words);
}

CudaDevices no_devices(const std::string& error, int status) {
  return {.failure = fmt::format("{}; {}", error, remedy_for(status)),
          .driver_works = status == kNoDevice};
}

std::string format_uuid(const UuidBytes& bytes) {
  std::string uuid = "GPU";
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    uuid += fmt::format("{}{:02x}", starts_group ? "-" : "", bytes.at(i));
  }
  return uuid;
}

CudaDevice device_from(const RawDevice& raw) {
  CudaDevice device{.uuid = format_uuid(raw.properties.uuid),
                    .model = raw.properties.name.data(),
                    .memory_bytes = raw.properties.total_memory,
                    .pci = PciAddress::parse(raw.bus_id.data()).value_or(PciAddress{})};
  if (raw.mode != kModeDefault)
    device.mode = raw.mode == kModeProhibited ? ComputeMode::prohibited : ComputeMode::exclusive;
  return device;
}

CudaDevices ask_runtime(const SharedLibrary& runtime) {
  const auto failed = [&](std::string_view function, int status) {
    return no_devices(
        describe_error(function, status, runtime.describe("cudaGetErrorString", status)), status);
  };
  int count = 0;  // A failing call leaves it unwritten.
  if (const int status = runtime.call("cudaGetDeviceCount", &count); status != kSuccess)
    return failed("cudaGetDeviceCount", status);
  if (count <= 0) return failed("cudaGetDeviceCount", kNoDevice);
  CudaDevices devices{.driver_works = true};
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    RawDevice raw;
    int status = runtime.call("cudaGetDeviceProperties_v2", &raw.properties, ordinal);  // CUDA 12.
    if (status == SharedLibrary::kMissing)
      status = runtime.call("cudaGetDeviceProperties", &raw.properties, ordinal);
    if (status != kSuccess) return failed("cudaGetDeviceProperties", status);
    runtime.call("cudaDeviceGetPCIBusId", raw.bus_id.data(), int{sizeof raw.bus_id}, ordinal);
    runtime.call("cudaDeviceGetAttribute", &raw.mode, kAttributeComputeMode, ordinal);
    devices.by_ordinal.push_back(device_from(raw));
  }
  return devices;
}

CudaDevices ask_driver() {
  const std::optional<SharedLibrary> driver = open_driver();
  if (!driver) {
    return {.failure =
                "the NVIDIA driver's library (libcuda) was not found; install the driver, "
                "or in a container, start it with --gpus"};
  }
  const auto failed = [&](const char* function, int status) {
    return no_devices(describe_driver_error(*driver, function, status), status);
  };
  if (const int status = driver->call("cuInit", 0U); status != kSuccess)
    return failed("cuInit", status);
  int count = 0;
  driver->call("cuDeviceGetCount", &count);
  if (count <= 0) return failed("cuDeviceGetCount", kNoDevice);
  CudaDevices devices{.driver_works = true};
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    RawDevice raw;
    DeviceProperties& properties = raw.properties;
    int device = 0;
    driver->call("cuDeviceGet", &device, ordinal);
    const int status = driver->call("cuDeviceGetUuid_v2", &properties.uuid, device);
    if (status != kSuccess) return failed("cuDeviceGetUuid_v2", status);
    driver->call("cuDeviceGetName", properties.name.data(), int{sizeof properties.name}, device);
    driver->call("cuDeviceTotalMem_v2", &properties.total_memory, device);
    driver->call("cuDeviceGetPCIBusId", raw.bus_id.data(), int{sizeof raw.bus_id}, device);
    driver->call("cuDeviceGetAttribute", &raw.mode, kAttributeComputeMode, device);
    devices.by_ordinal.push_back(device_from(raw));
  }
  return devices;
}

CudaFailure::Cause cause_of(int status) {
  if (status == kDeviceUnavailable) return CudaFailure::Cause::unavailable;
  return std::ranges::count(kErrorsOfAGpu, status) > 0 ? CudaFailure::Cause::gpu
                                                       : CudaFailure::Cause::other;
}

}  // namespace

std::string format_cuda_version(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

CudaDevices list_cuda_devices() {
  const std::optional<SharedLibrary> runtime = loaded_runtime();
  return runtime ? ask_runtime(*runtime) : ask_driver();
}

CudaDevices list_cuda_devices_for_trials() {
  const std::optional<SharedLibrary> runtime = runtime_of_trials();
  if (!runtime) return ask_driver();
  CudaDevices devices = ask_runtime(*runtime);
  if (devices.failure.empty()) return devices;
  CudaDevices of_driver = ask_driver();
  if (of_driver.by_ordinal.empty()) return devices;
  of_driver.failure = std::move(devices.failure);
  return of_driver;
}

CudaVersions cuda_versions() {
  CudaVersions versions;
  if (const auto runtime = runtime_of_trials())
    runtime->call("cudaRuntimeGetVersion", &versions.runtime);
  if (const auto driver = open_driver()) driver->call("cuDriverGetVersion", &versions.driver);
  return versions;
}

std::optional<CudaFailure> try_first_gpu() {
  constexpr std::size_t kWords = std::size_t{1} << 18U;
  const std::optional<SharedLibrary> driver = open_driver();
  if (!driver) return CudaFailure{CudaFailure::Cause::other, "libcuda was not found"};
  std::optional<CudaFailure> failure;
  const auto step = [&](const char* function, auto... arguments) {
    const int status = failure ? kSuccess : driver->call(function, arguments...);
    if (status != kSuccess)
      failure = {cause_of(status), describe_driver_error(*driver, function, status)};
  };
  std::vector<std::uint32_t> sent(kWords);
  std::vector<std::uint32_t> received(kWords);
  std::iota(sent.begin(), sent.end(), 1);
  const std::size_t bytes = kWords * sizeof sent[0];
  int device = 0;
  void* context = nullptr;
  std::uint64_t memory = 0;
  step("cuInit", 0U);
  step("cuDeviceGet", &device, 0);
  step("cuDevicePrimaryCtxRetain", &context, device);
  step("cuCtxSetCurrent", context);
  step("cuMemAlloc_v2", &memory, bytes);
  step("cuMemcpyHtoD_v2", memory, sent.data(), bytes);
  step("cuMemcpyDtoH_v2", received.data(), memory, bytes);
  if (failure || received == sent) return failure;
  return CudaFailure{CudaFailure::Cause::gpu, "data came back from its memory changed"};
}

bool cuda_is_initialised() {
  const auto driver = open_driver(RTLD_NOLOAD);
  int count = 0;
  return driver && driver->call("cuDeviceGetCount", &count) == kSuccess;  // Fails before cuInit.
}

bool mps_is_running() {
  const std::filesystem::path pipes =
      get_env("CUDA_MPS_PIPE_DIRECTORY").value_or("/tmp/nvidia-mps");
  std::error_code ignored;
  return std::filesystem::exists(pipes / "control", ignored);
}

}  // namespace corral::detail
