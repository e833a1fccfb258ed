#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "runtime/error.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's.

namespace corral::detail {

/// A binary file, plain or gzipped, read from front to back. Every error names it.
class DataFile {
 public:
  explicit DataFile(std::filesystem::path path);

  /// Reads `count` bytes onto the end of `bytes`. It grows in chunks, so that a false size in a
  /// header cannot allocate much memory.
  void append(std::vector<std::byte>& bytes, std::size_t count);

  std::string read_text(std::size_t count);

  /// Reads an unsigned integer of up to 4 bytes.
  std::int64_t read_integer(std::size_t size_bytes, std::endian order);

  /// The elements of an array that ends the file, turned to this machine's byte order.
  std::vector<std::byte> read_rest(const std::vector<std::int64_t>& shape,
                                   std::size_t element_bytes, std::endian order);

  /// Whether no bytes are left. At the end of a gzipped file, this also verifies the checksum.
  bool at_end();

  InvalidInput error(const std::string& predicate) const;
  InvalidInput damaged() const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
};

}  // namespace corral::detail
