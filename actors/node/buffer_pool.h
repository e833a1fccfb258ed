#pragma once

#include <cstdint>
#include <deque>
#include <unordered_map>

#include "actors/protocol/messages.h"
#include "runtime/background.h"
#include "runtime/fd.h"

namespace corral::detail {

/// Owns the memfds behind objects, so that they outlive their writers. Freed ones are kept for a
/// few seconds and reused, because faulting in fresh pages costs several times the copy itself.
class BufferPool {
 public:
  /// Without a cap of the user's, half of this machine's memory.
  static std::uint64_t cap_for(std::optional<std::uint64_t> cap_bytes);

  /// `on_spill` is called for the first buffer that goes to the disk.
  BufferPool(EventLoop& loop, std::optional<std::uint64_t> cap_bytes,
             std::function<void()> on_spill);
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  /// If the buffers in memory would exceed the cap, this one is a file in `spill_folder`. Throws
  /// Error if that is empty.
  void allocate(RefId id, std::uint64_t size_bytes, const std::filesystem::path& spill_folder);

  /// Throws Error if there is no such buffer.
  Fd descriptor_of(RefId id) const;

  /// Does nothing if there is no such buffer.
  void free(RefId id);

  /// Copies a buffer to a file, and removes such a copy, without holding the loop up.
  void write_out(RefId id, const std::filesystem::path& file, const Background::Then& then);
  void remove_copy(const std::filesystem::path& file);

  /// Calls `then` on the loop, with answer::Written or answer::Refused.
  void write_files(const request::WriteFiles& request, const std::function<void(AnswerBody)>& then);

 private:
  struct Buffer {
    Fd memory;
    std::uint64_t size_bytes = 0;
    std::uint64_t capacity_bytes = 0;  ///< Of memory.
    bool is_spilled = false;
  };
  struct Spare {
    Buffer buffer;
    TimePoint freed_at;
  };

  const Buffer& at(RefId id) const;
  Background& background();
  void drop_idle_spares();
  void drop_oldest_spare();
  void dispose_of(Buffer buffer);

  EventLoop& loop_;
  std::uint64_t cap_bytes_;
  std::function<void()> on_spill_;
  std::uint64_t used_bytes_ = 0;
  std::uint64_t spare_bytes_ = 0;
  std::unordered_map<RefId, Buffer> used_;
  std::deque<Spare> spares_;
  std::unique_ptr<Background> background_;
};

}  // namespace corral::detail
