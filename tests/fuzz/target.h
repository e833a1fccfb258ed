#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "runtime/error.h"

/// Parses one input. It may throw only what the parser's contract allows, and catches that itself.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

inline std::string_view text_of(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}
