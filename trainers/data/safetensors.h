#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

/// The safetensors format: a header's length in 8 bytes, the header in JSON, then the tensors'
/// bytes with no gaps.

namespace corral::detail {

struct StoredTensor {
  std::string dtype;  ///< Such as "F32".
  std::vector<std::int64_t> shape;
  std::size_t offset = 0;  ///< From the end of the header.
  std::size_t size_bytes = 0;
};

using TensorIndex = std::map<std::string, StoredTensor>;

/// Everything that precedes the tensors' bytes, padded to a multiple of 64 bytes.
std::string format_safetensors_header(const TensorIndex& index);

struct SafetensorsFile {
  TensorIndex index;
  std::span<const std::byte> data;  ///< Every entry of the index lies within it.
};

/// Throws Error if the file is damaged.
SafetensorsFile parse_safetensors(std::span<const std::byte> file);

}  // namespace corral::detail
