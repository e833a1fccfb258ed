// Compiles a kernel with NVRTC, as LibTorch does for some operators. That needs no GPU, but NVRTC
// must find its libnvrtc-builtins. NVRTC's few functions are declared here, as its header may be
// missing.

#include <dlfcn.h>

#include <cstddef>
#include <iostream>
#include <string>

namespace {

struct Program;

template <typename... Arguments>
bool call(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

}  // namespace

int main() {
  void* const nvrtc = ::dlopen(NVRTC_NAME, RTLD_NOW);
  if (nvrtc == nullptr) {
    std::cerr << NVRTC_NAME << " was not found\n";
    return 1;
  }

  const char* const source = R"(extern "C" __global__ void twice(float* x) { *x *= 2; })";
  const char* const* const none = nullptr;
  Program* program = nullptr;
  std::size_t size = 0;
  if (!call(nvrtc, "nvrtcCreateProgram", &program, source, "twice.cu", 0, none, none) ||
      !call(nvrtc, "nvrtcCompileProgram", program, 0, none)) {
    call(nvrtc, "nvrtcGetProgramLogSize", program, &size);
    std::string log(size, '\0');
    call(nvrtc, "nvrtcGetProgramLog", program, log.data());
    std::cerr << "NVRTC could not compile a kernel: " << log.c_str() << '\n';
    return 1;
  }

  call(nvrtc, "nvrtcGetPTXSize", program, &size);
  std::string ptx(size, '\0');
  call(nvrtc, "nvrtcGetPTX", program, ptx.data());
  std::cout << ptx.c_str();
}
