#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace corral::detail {

struct IdxArray {
  std::vector<std::int64_t> shape;
  std::vector<std::uint8_t> values;
};

/// Reads an IDX file of unsigned bytes, plain or gzipped. Throws InvalidInput, naming the file.
IdxArray read_idx_array(const std::filesystem::path& path);

}  // namespace corral::detail
