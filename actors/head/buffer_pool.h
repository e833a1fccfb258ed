#pragma once

#include <cstdint>
#include <deque>
#include <unordered_map>

#include "corral/actors/protocol.h"
#include "corral/runtime/fd.h"

namespace corral::detail {

/// Owns the memfds behind objects, so that they outlive their writers. Freed ones are kept for a
/// few seconds and reused, because faulting in fresh pages costs several times the copy itself.
class BufferPool {
 public:
  struct Buffer {
    Fd memory;
    std::uint64_t size_bytes = 0;
    std::uint64_t capacity_bytes = 0;
  };

  explicit BufferPool(std::uint64_t cap_bytes) : cap_bytes_(cap_bytes) {}
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  /// Throws Error if the buffers in use would exceed the cap.
  const Buffer& allocate(RefId id, std::uint64_t size_bytes);

  /// Throws Error if there is no such buffer.
  const Buffer& at(RefId id) const;

  /// Does nothing if there is no such buffer.
  void free(RefId id);

  /// Returns to the system the spare buffers that were freed before `moment`.
  void drop_spares_older_than(TimePoint moment);

 private:
  struct Spare {
    Buffer buffer;
    TimePoint freed_at;
  };

  void drop_oldest_spare();

  std::uint64_t cap_bytes_;
  std::uint64_t used_bytes_ = 0;
  std::uint64_t spare_bytes_ = 0;
  std::unordered_map<RefId, Buffer> used_;
  std::deque<Spare> spares_;
};

}  // namespace corral::detail
