// The CUDA runtime: kernel launches, with the calls that nvcc emits for them. No kernel can run
// here. A launch is checked, and then either belongs to an operator's dry pass or is a gap.

#include <algorithm>
#include <string_view>
#include <vector>

#include "api/cudart.h"
#include "model/counts.h"
#include "model/log.h"
#include "model/timeline.h"

using namespace stand_in;

namespace {

struct Kernel {
  const void* function;
  const char* name;
};

/// Filled while libraries load, which happens on one thread at a time.
std::vector<Kernel>& kernels() {
  static auto* const registered = new std::vector<Kernel>();
  return *registered;
}

std::string_view name_of(const void* function) {
  constexpr std::size_t kLongestName = 400;
  const auto found = std::ranges::find(kernels(), function, &Kernel::function);
  return std::string_view(found == kernels().end() ? "?" : found->name).substr(0, kLongestName);
}

struct Configuration {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes;
  void* stream;
};

/// A stack, because the arguments of one launch may make another.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): dim3's constructor only lacks noexcept.
thread_local std::array<Configuration, 8> configurations;
thread_local std::size_t depth = 0;

bool is_valid(dim3 grid, dim3 block) {
  const unsigned threads = block.x * block.y * block.z;
  return std::min({grid.x, grid.y, grid.z}) > 0 && std::max(grid.y, grid.z) <= 65535 &&
         threads > 0 && threads <= 1024;
}

}  // namespace

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void**, std::size_t,
                             cudaStream_t stream) {
  return context_call([&] {
    require(ordinal_of(stream) == current_ordinal(), cudaErrorInvalidResourceHandle);
    require(is_valid(grid, block), cudaErrorInvalidConfiguration);
    count(Counter::launches);
    if (is_dry_pass()) return;
    // Doing nothing would leave wrong numbers behind.
    report("GAP", text("a kernel with no CPU twin was launched: ", name_of(function)));
    throw CudaError{cudaErrorNotSupported};
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* function,
                                void** arguments) {
  return cudaLaunchKernel(function, launch->gridDim, launch->blockDim, arguments, 0,
                          launch->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {.maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 90, .binaryVersion = 90};
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   std::size_t, unsigned) {
  *blocks = 2;
  return cudaSuccess;
}

// As crt/host_runtime.h and crt/device_functions.h declare them, without the unused parameters.
extern "C" {

void** __cudaRegisterFatBinary() {
  static void* handle = nullptr;
  return &handle;
}

void __cudaRegisterFatBinaryEnd() {}

void __cudaUnregisterFatBinary() {}

void __cudaRegisterVar() {}

void __cudaRegisterFunction(void**, const char* function, char*, const char* name) {
  kernels().push_back({function, name});
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                     void* stream) {
  configurations.at(depth++) = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                       void** stream) {
  const Configuration& pushed = configurations.at(--depth);
  *grid = pushed.grid;
  *block = pushed.block;
  *shared_bytes = pushed.shared_bytes;
  *stream = pushed.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               std::size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"
