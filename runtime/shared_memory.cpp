#include "corral/runtime/shared_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "corral/runtime/error.h"

namespace corral::detail {

Fd create_shared_memory(std::size_t size_bytes) {
  Fd memory = Fd::checked(::memfd_create("corral", MFD_CLOEXEC), "cannot create shared memory");
  resize_shared_memory(memory, size_bytes);
  return memory;
}

void resize_shared_memory(const Fd& memory, std::size_t size_bytes) {
  if (::ftruncate(memory.get(), static_cast<off_t>(size_bytes)) != 0) {
    throw_errno("cannot size shared memory");
  }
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

}  // namespace corral::detail
