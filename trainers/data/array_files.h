#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

/// Readers of data sets. Each takes a plain or a gzipped file, and throws InvalidInput, naming the
/// file, if it cannot be read.

namespace corral::detail {

struct HostArray {
  std::string dtype;  ///< As safetensors names it, such as "F32".
  std::vector<std::int64_t> shape;
  std::vector<std::byte> bytes;  ///< In this machine's byte order.
  bool column_major = false;
};

HostArray read_idx_array(const std::filesystem::path& path);
HostArray read_npy_array(const std::filesystem::path& path);

struct Cifar10Arrays {
  HostArray images{"U8", {0, 3, 32, 32}};
  HostArray labels{"U8", {0}};
};

/// The records of all the files, in order.
Cifar10Arrays read_cifar10_arrays(const std::vector<std::filesystem::path>& paths);

}  // namespace corral::detail
