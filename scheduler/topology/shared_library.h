#pragma once

#include <dlfcn.h>

#include <optional>
#include <string>
#include <vector>

namespace corral::detail {

/// A C library loaded at run time, so that corral starts on machines that lack it. It is never
/// unloaded: GPU libraries leave threads behind.
class SharedLibrary {
 public:
  /// What `call` returns for a function that this version of the library lacks.
  static constexpr int kMissing = -1;

  /// The first of these names or paths that loads. Empty ones are passed over.
  static std::optional<SharedLibrary> open(const std::vector<std::string>& names, int flags = 0) {
    for (const std::string& name : names) {
      if (name.empty()) continue;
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
