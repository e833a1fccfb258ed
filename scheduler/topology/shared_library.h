#pragma once

#include <dlfcn.h>

#include <optional>
#include <string>
#include <vector>

#include "corral/runtime/environment.h"
#include "corral/runtime/text.h"

namespace corral::detail {

/// A C library loaded at run time, so that corral starts on machines that lack it. It is never
/// unloaded: GPU libraries leave threads behind.
class SharedLibrary {
 public:
  /// What `call` returns for a function that this version of the library lacks.
  static constexpr int kMissing = -1;

  /// The first of those `given` that loads: by itself, or else from a folder in CORRAL_CUDA_LIBS,
  /// which is how the Python package points to the libraries that came with PyTorch.
  static std::optional<SharedLibrary> open(const std::vector<std::string>& given, int flags = 0) {
    std::vector<std::string> names = given;
    const std::string folders = get_env("CORRAL_CUDA_LIBS").value_or("");
    for (const std::string_view folder : split(folders, ':')) {
      for (const std::string& name : folder.empty() ? std::vector<std::string>() : given)
        names.push_back(std::string(folder).append("/").append(name));
    }
    for (const std::string& name : names) {
      if (void* handle = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | flags)) {
        return SharedLibrary(handle);
      }
    }
    return std::nullopt;
  }

  /// Calls a function that returns a status. The arguments must have exactly its parameters' types.
  template <class... Args>
  int call(const char* name, Args... args) const {
    auto* function = reinterpret_cast<int (*)(Args...)>(::dlsym(handle_, name));
    return function == nullptr ? kMissing : function(args...);
  }

  /// Calls a function that describes a status.
  std::string describe(const char* name, int status) const {
    auto* function = reinterpret_cast<const char* (*)(int)>(::dlsym(handle_, name));
    const char* text = function == nullptr ? nullptr : function(status);
    return text == nullptr ? "unknown error" : text;
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}

  void* handle_;
};

}  // namespace corral::detail
