#include "runtime/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <utility>

#include "runtime/error.h"

namespace corral::detail {

Fd create_shared_memory(std::size_t size_bytes) {
  Fd memory = Fd::checked(::memfd_create("corral", MFD_CLOEXEC), "cannot create shared memory");
  resize_shared_memory(memory, size_bytes);
  return memory;
}

Fd create_spill_file(const std::filesystem::path& folder) {
  // NFS has no O_TMPFILE.
  std::string name = folder / ".spill-XXXXXX";
  Fd file = Fd::checked(::mkostemp(name.data(), O_CLOEXEC),
                        "the object store is full, and cannot spill to the disk");
  ::unlink(name.c_str());
  return file;
}

void resize_shared_memory(const Fd& memory, std::size_t size_bytes) {
  if (::ftruncate(memory.get(), static_cast<off_t>(size_bytes)) != 0) {
    throw_errno("cannot size shared memory");
  }
}

void discard_shared_memory(const Fd& memory, std::size_t size_bytes) {
  ::fallocate(memory.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
              static_cast<off_t>(size_bytes));
}

Mapping::Mapping(const Fd& memory, std::size_t size_bytes, Access access, std::size_t offset) {
  if (size_bytes == 0) return;
  int flags = access == Access::fill ? MAP_SHARED | MAP_POPULATE : MAP_SHARED;
  if (access == Access::copy_on_write) flags = MAP_PRIVATE | MAP_NORESERVE;
  void* address = ::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, flags, memory.get(),
                         static_cast<off_t>(offset));
  if (address == MAP_FAILED) throw_errno("cannot map shared memory");
  bytes_ = {static_cast<std::byte*>(address), size_bytes};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

std::shared_ptr<Mapping> map_for_filling(const Fd& memory, std::size_t size_bytes) {
  constexpr std::size_t kLargeBytes = std::size_t{1} << 20U;
  constexpr std::size_t kMostKept = 32;
  const auto map = [&] {
    return std::make_shared<Mapping>(memory, size_bytes, Mapping::Access::fill);
  };
  struct stat file{};
  if (::fstat(memory.get(), &file) != 0) throw_errno("cannot map shared memory");
  if (std::cmp_less(file.st_size, size_bytes)) {
    // The room is taken first, or a full disk would show as SIGBUS.
    if (const int code = ::posix_fallocate(memory.get(), 0, static_cast<off_t>(size_bytes)))
      throw_errno("the object store is full, and cannot spill to the disk", code);
    return std::make_shared<Mapping>(memory, size_bytes, Mapping::Access::write);
  }
  if (size_bytes < kLargeBytes) return map();

  // A mapping keeps its inode alive, so no other memfd can come to have that number.
  static std::deque<std::pair<ino_t, std::shared_ptr<Mapping>>> kept;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Mapping> mapping;
  if (const auto found = std::ranges::find(kept, file.st_ino, &decltype(kept)::value_type::first);
      found != kept.end()) {
    mapping = std::move(found->second);
    kept.erase(found);
  }
  if (!mapping || mapping->bytes().size() < size_bytes) mapping = map();
  kept.emplace_back(file.st_ino, mapping);
  if (kept.size() > kMostKept) kept.pop_front();
  return mapping;
}

}  // namespace corral::detail
