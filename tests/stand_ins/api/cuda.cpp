// The driver's library: the calls that PyTorch and corral make. It works without the runtime, as
// on a node that has only a driver.

#include <cstdio>
#include <cstring>

#include <cuda.h>

#include "model/devices.h"
#include "model/log.h"
#include "model/memory.h"
#include "model/timeline.h"

using namespace stand_in;

/// A primary context, which is all that is played.
struct CUctx_st {
  int ordinal;
};

namespace {

template <class Body>
CUresult driver_call(const Body& body) {
  try {
    require(has_started(), cudaErrorInitializationError);
    body();
    return CUDA_SUCCESS;
  } catch (const CudaError& error) {
    return static_cast<CUresult>(error.code);
  }
}

CUcontext handle_of(int ordinal) {
  static std::array<CUctx_st, 64> handles{};
  return &(handles.at(ordinal) = {ordinal});
}

void* pointer_of(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

CUresult cuInit(unsigned) {
  try {
    visible_gpus();
    return CUDA_SUCCESS;
  } catch (const CudaError& error) {
    return static_cast<CUresult>(error.code);
  }
}

CUresult cuDriverGetVersion(int* version) {
  *version = static_cast<int>(read_machine().driver);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** words) {
  *words = describe(static_cast<cudaError_t>(error));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return driver_call([&] { *count = static_cast<int>(visible_gpus().size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return driver_call([&] {
    gpu_at(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return driver_call([&] { std::snprintf(name, size, "%s", gpu_at(device).model().c_str()); });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return driver_call(
      [&] { std::memcpy(uuid->bytes, gpu_at(device).uuid_bytes().data(), sizeof uuid->bytes); });
}

CUresult cuDeviceGetPCIBusId(char* address, int size, CUdevice device) {
  return driver_call(
      [&] { std::snprintf(address, size, "%s", gpu_at(device).pci_address().c_str()); });
}

CUresult cuDeviceTotalMem_v2(std::size_t* bytes, CUdevice device) {
  return driver_call([&] { *bytes = gpu_at(device).memory_bytes(); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (attribute != CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) {
    report("GAP", text("the driver's device attribute ", attribute, " is not played"));
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  return driver_call([&] { *value = compute_mode_of(gpu_at(device)); });
}

/// PyTorch's device guards rely on this to avoid opening contexts.
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = has_context_on(device) ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return driver_call([&] {
    context_on(device);
    *context = handle_of(device);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = has_context_on(current_ordinal()) ? handle_of(current_ordinal()) : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (context != nullptr) current_ordinal() = context->ordinal;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, std::size_t bytes) {
  return driver_call([&] { *address = reinterpret_cast<CUdeviceptr>(allocate_on_device(bytes)); });
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, std::size_t bytes) {
  return driver_call([&] {
    context_on(current_ordinal());
    Timeline::get().copy(nullptr, pointer_of(to), from, bytes);
  });
}

CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, std::size_t bytes) {
  return driver_call([&] {
    context_on(current_ordinal());
    Timeline::get().copy(nullptr, to, pointer_of(from), bytes);
  });
}

// PyTorch compiles some element-wise kernels at run time, and launches them through these.

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  *module = reinterpret_cast<CUmodule>(handle_of(0));
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char*) {
  *function = reinterpret_cast<CUfunction>(module);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream, void**, void**) {
  if (is_dry_pass()) return CUDA_SUCCESS;
  report("GAP", "a kernel that was compiled at run time was launched");
  return CUDA_ERROR_NOT_SUPPORTED;
}
