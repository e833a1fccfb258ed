#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include "runtime/fd.h"

namespace corral::detail {

/// A new memfd of `size_bytes`. It does not count against the size of /dev/shm, has no name to
/// leak, and is freed with its last descriptor or mapping.
Fd create_shared_memory(std::size_t size_bytes);

/// An empty file in `folder` that stands in for a memfd. It has no name either. `map_for_filling`
/// gives it its size, since that may take the disk a while.
Fd create_spill_file(const std::filesystem::path& folder);

void resize_shared_memory(const Fd& memory, std::size_t size_bytes);

/// Frees its pages now, though processes may still have it mapped.
void discard_shared_memory(const Fd& memory, std::size_t size_bytes);

/// Maps part of a memfd for as long as it lives.
class Mapping {
 public:
  enum class Access : std::uint8_t {
    copy_on_write,  ///< For readers. A write, as to a tensor, changes only this mapping.
    write,          ///< Pages are mapped as they are touched.
    fill,           ///< Pages are mapped at once: for a caller about to write all of them.
  };

  /// `offset` is a whole number of pages.
  Mapping(const Fd& memory, std::size_t size_bytes, Access access, std::size_t offset = 0);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

/// A `fill` mapping of at least `size_bytes`. Mapping and unmapping cost as much as the copy, so
/// the last few large ones are kept, for when the same memfd comes again. Throws DiskFull if
/// there is no room for a spill file.
std::shared_ptr<Mapping> map_for_filling(const Fd& memory, std::size_t size_bytes);

}  // namespace corral::detail
