#include "actors/node/buffer_pool.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include <fmt/core.h>
#include <xxhash.h>

#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/shared_memory.h"
#include "runtime/text.h"
#include "scheduler/topology/cgroup.h"

namespace corral::detail {
namespace {

constexpr std::uint64_t kPageBytes = 4096;
constexpr std::size_t kMostSpares = 32;

}  // namespace

std::uint64_t BufferPool::cap_for(std::optional<std::uint64_t> cap_bytes) {
  const auto physical =
      static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
  return cap_bytes.value_or(
      std::min(physical, read_cgroup_limits().memory_bytes.value_or(physical)) / 2);
}

BufferPool::BufferPool(EventLoop& loop, std::optional<std::uint64_t> cap_bytes,
                       std::function<void()> on_spill)
    : loop_(loop), cap_bytes_(cap_for(cap_bytes)), on_spill_(std::move(on_spill)) {
  drop_idle_spares();
}

BufferPool::~BufferPool() {
  if (background_) background_->drain();
  for (const Spare& spare : spares_)
    discard_shared_memory(spare.buffer.memory, spare.buffer.capacity_bytes);
}

void BufferPool::allocate(RefId id, std::uint64_t size_bytes,
                          const std::filesystem::path& spill_folder) {
  const std::uint64_t capacity_bytes = (size_bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
  const bool fits = std::max(size_bytes, capacity_bytes) <= cap_bytes_ - used_bytes_;
  if (!fits && !spill_folder.empty()) {
    used_[id] = {
        .memory = create_spill_file(spill_folder), .size_bytes = size_bytes, .is_spilled = true};
    if (on_spill_) std::exchange(on_spill_, nullptr)();
    return;
  }
  if (!fits) {
    throw Error(fmt::format(
        "the object store is full: {} more was asked for, and {} of {} is in use; drop objects "
        "that are no longer needed, or raise the cap (--store-size, or store_bytes)",
        format_bytes(size_bytes), format_bytes(used_bytes_), format_bytes(cap_bytes_)));
  }
  Buffer buffer{.size_bytes = size_bytes, .capacity_bytes = capacity_bytes};
  const auto spare = std::ranges::find_if(spares_, [&](const Spare& candidate) {
    const std::uint64_t offered = candidate.buffer.capacity_bytes;
    return offered >= capacity_bytes / 2 && offered <= capacity_bytes * 2;
  });
  if (spare == spares_.end()) {
    buffer.memory = create_shared_memory(capacity_bytes);
  } else {
    resize_shared_memory(spare->buffer.memory, capacity_bytes);
    buffer.memory = std::move(spare->buffer.memory);
    spare_bytes_ -= spare->buffer.capacity_bytes;
    spares_.erase(spare);
  }
  used_bytes_ += capacity_bytes;
  while (used_bytes_ + spare_bytes_ > cap_bytes_) drop_oldest_spare();
  used_[id] = std::move(buffer);
}

Fd BufferPool::descriptor_of(RefId id) const { return at(id).memory.duplicate(); }

const BufferPool::Buffer& BufferPool::at(RefId id) const {
  const auto found = used_.find(id);
  if (found == used_.end()) throw Error("the object has been freed");
  return found->second;
}

void BufferPool::free(RefId id) {
  const auto freed = used_.extract(id);
  if (!freed) return;
  if (freed.mapped().is_spilled) {
    dispose_of(std::move(freed.mapped()));
    return;
  }
  used_bytes_ -= freed.mapped().capacity_bytes;
  spare_bytes_ += freed.mapped().capacity_bytes;
  spares_.push_back({std::move(freed.mapped()), Clock::now()});
  if (spares_.size() > kMostSpares) drop_oldest_spare();
}

void BufferPool::write_out(RefId id, const std::filesystem::path& file,
                           const Background::Then& then) {
  std::shared_ptr<Mapping> mapping;
  try {
    mapping =
        std::make_shared<Mapping>(at(id).memory, at(id).size_bytes, Mapping::Access::copy_on_write);
  } catch (const Error& error) {
    then(error.what());
    return;
  }
  // Only the kernel reads the mapping, so a buffer that is freed meanwhile gives no SIGBUS.
  background().run([mapping, file] { write_synced(file, mapping->bytes()); }, then);
}

void BufferPool::write_files(const request::WriteFiles& request,
                             const std::function<void(AnswerBody)>& then) {
  const auto written = std::make_shared<answer::Written>();
  const auto finish = [written, then](const std::string& error) {
    then(error.empty() ? AnswerBody(*written) : answer::Refused{.message = error});
  };
  try {
    const Buffer& buffer = at(request.buffer);
    const auto mapping =
        std::make_shared<Mapping>(buffer.memory, buffer.size_bytes, Mapping::Access::copy_on_write);
    const auto write = [mapping, request, written] {
      for (const BufferSlice& file : request.files) {
        const auto bytes = mapping->bytes().subspan(file.offset, file.size_bytes);
        write_synced(request.folder / file.path, bytes);
        written->checksums.push_back(XXH3_64bits(bytes.data(), bytes.size()));
      }
    };
    background().run(write, finish);
  } catch (const Error& error) {
    finish(error.what());
  }
}

void BufferPool::remove_copy(const std::filesystem::path& file) {
  background().run([file] { std::filesystem::remove(file); });
}

Background& BufferPool::background() {
  if (!background_) background_ = std::make_unique<Background>(loop_);
  return *background_;
}

void BufferPool::drop_idle_spares() {
  constexpr std::chrono::seconds kSpareLifetime{5};
  while (!spares_.empty() && spares_.front().freed_at < Clock::now() - kSpareLifetime)
    drop_oldest_spare();
  loop_.after(Seconds(1), [this] { drop_idle_spares(); });
}

void BufferPool::drop_oldest_spare() {
  spare_bytes_ -= spares_.front().buffer.capacity_bytes;
  dispose_of(std::move(spares_.front().buffer));
  spares_.pop_front();
}

/// Freeing a gigabyte takes a tenth of a second or more, which the loop cannot spare.
void BufferPool::dispose_of(Buffer buffer) {
  constexpr std::uint64_t kSlowBytes = std::uint64_t{16} << 20U;
  const std::uint64_t size_bytes = buffer.size_bytes;
  auto discard = [last = std::make_shared<Buffer>(std::move(buffer))] {
    discard_shared_memory(last->memory, last->capacity_bytes);
  };
  if (size_bytes < kSlowBytes) {
    discard();
  } else {
    background().run(std::move(discard));
  }
}

}  // namespace corral::detail
