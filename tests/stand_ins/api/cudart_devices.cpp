// The CUDA runtime: errors, versions and devices.

#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <utility>

#include "api/cudart.h"
#include "model/log.h"

using namespace stand_in;

namespace {

/// An H100's, but for the name, the memory and the compute capability.
cudaDeviceProp properties_of(const Gpu& gpu) {
  cudaDeviceProp properties{};
  gpu.model().copy(properties.name, sizeof properties.name - 1);
  std::memcpy(properties.uuid.bytes, gpu.uuid_bytes().data(), sizeof properties.uuid.bytes);
  properties.pciBusID = static_cast<int>(gpu.bus);
  properties.totalGlobalMem = gpu.memory_bytes();
  properties.major = static_cast<int>(gpu.capability / 10);
  properties.minor = static_cast<int>(gpu.capability % 10);
  properties.multiProcessorCount = 132;
  properties.warpSize = 32;
  properties.maxThreadsPerBlock = 1024;
  properties.maxThreadsPerMultiProcessor = 2048;
  properties.maxBlocksPerMultiProcessor = 32;
  properties.maxThreadsDim[0] = properties.maxThreadsDim[1] = 1024;
  properties.maxThreadsDim[2] = 64;
  properties.maxGridSize[0] = 2147483647;
  properties.maxGridSize[1] = properties.maxGridSize[2] = 65535;
  properties.sharedMemPerBlock = 49152;
  properties.sharedMemPerBlockOptin = 232448;
  properties.sharedMemPerMultiprocessor = 233472;
  properties.regsPerBlock = properties.regsPerMultiprocessor = 65536;
  properties.l2CacheSize = 52428800;
  properties.totalConstMem = 65536;
  properties.unifiedAddressing = 1;
  return properties;
}

int attribute_of(const Gpu& gpu, cudaDeviceAttr attribute) {
  const cudaDeviceProp all = properties_of(gpu);
  const std::map<cudaDeviceAttr, int> known{
      {cudaDevAttrComputeMode, compute_mode_of(gpu)},
      {cudaDevAttrComputeCapabilityMajor, all.major},
      {cudaDevAttrComputeCapabilityMinor, all.minor},
      {cudaDevAttrMultiProcessorCount, all.multiProcessorCount},
      {cudaDevAttrMaxGridDimX, all.maxGridSize[0]},
      {cudaDevAttrMaxSharedMemoryPerBlock, static_cast<int>(all.sharedMemPerBlock)},
      {cudaDevAttrWarpSize, all.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, all.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, all.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, all.maxBlocksPerMultiProcessor}};
  if (known.contains(attribute)) return known.at(attribute);
  // Answering 0 would end in a division by zero, far from here.
  report("GAP", text("device attribute ", attribute, " is not played"));
  throw CudaError{cudaErrorNotSupported};
}

int missing_driver_function() { return not_played("a driver function", cudaErrorNotSupported); }

}  // namespace

cudaError_t& stand_in::last_error() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

void stand_in::start_runtime() {
  static const bool driver_suffices = read_machine().driver / 1000 >= CUDART_VERSION / 1000;
  require(driver_suffices, cudaErrorInsufficientDriver);
  visible_gpus();
}

cudaError_t cudaGetLastError() { return std::exchange(last_error(), cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return last_error(); }

const char* cudaGetErrorString(cudaError_t error) { return describe(error); }

const char* cudaGetErrorName(cudaError_t error) { return describe(error); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = static_cast<int>(read_machine().driver);
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

/// PyTorch asks for many functions that it never calls, and gives up if one is missing.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(missing_driver_function);
  if (result != nullptr) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call([&] { *count = static_cast<int>(visible_gpus().size()); });
}

cudaError_t cudaGetDevice(int* ordinal) {
  return runtime_call([&] {
    load_operators();
    *ordinal = current_ordinal();
  });
}

/// Since CUDA 12, this opens a context.
cudaError_t cudaSetDevice(int ordinal) {
  return runtime_call([&] {
    context_on(ordinal);
    current_ordinal() = ordinal;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  return runtime_call([&] { *properties = properties_of(gpu_at(ordinal)); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  return runtime_call([&] { *value = attribute_of(gpu_at(ordinal), attribute); });
}

cudaError_t cudaDeviceGetPCIBusId(char* address, int size, int ordinal) {
  return runtime_call(
      [&] { std::snprintf(address, size, "%s", gpu_at(ordinal).pci_address().c_str()); });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int ordinal, int peer) {
  return runtime_call([&] {
    gpu_at(ordinal);
    gpu_at(peer);
    *can = 0;
  });
}
