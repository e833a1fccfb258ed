#include "model/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "model/devices.h"
#include "model/log.h"

namespace stand_in {
namespace {

struct Block {
  MemoryKind kind;
  std::size_t bytes;
  int file = -1;
};

std::mutex blocks_mutex;

std::map<std::uintptr_t, Block>& blocks() {
  static auto* const by_start = new std::map<std::uintptr_t, Block>();
  return *by_start;
}

std::uintptr_t number_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// Call it with the mutex held.
const Block* block_holding(const void* pointer, std::size_t bytes) {
  const auto after = blocks().upper_bound(number_of(pointer));
  if (after == blocks().begin()) return nullptr;
  const auto& [start, block] = *std::prev(after);
  return number_of(pointer) + std::max<std::size_t>(bytes, 1) <= start + block.bytes ? &block
                                                                                     : nullptr;
}

void* add_block(void* pointer, const Block& block) {
  const std::scoped_lock lock(blocks_mutex);
  blocks().insert_or_assign(number_of(pointer), block);
  return pointer;
}

void* map_on_device(const Block& block) {
  void* address = ::mmap(nullptr, block.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, block.file, 0);
  require(address != MAP_FAILED, cudaErrorMemoryAllocation);
  ::madvise(address, block.bytes, MADV_DONTFORK);
  const std::uintptr_t tag = (kTagOfOrdinalZero + current_ordinal()) << kTagShift;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return add_block(reinterpret_cast<void*>(number_of(address) | tag), block);
}

}  // namespace

std::size_t free_bytes(int ordinal) {
  const Gpu& gpu = gpu_at(ordinal);
  return gpu.memory_bytes() - std::min(gpu.memory_bytes(), usage_of(gpu).bytes);
}

void* allocate_on_device(std::size_t bytes) {
  constexpr std::size_t kMostBytesToPoison = std::size_t{64} << 20U;
  ContextRow& context = context_on(current_ordinal());
  if (bytes == 0) return nullptr;
  require(bytes <= free_bytes(current_ordinal()), cudaErrorMemoryAllocation);
  const int file = ::memfd_create("stand-in-gpu", MFD_CLOEXEC);
  require(::ftruncate(file, static_cast<off_t>(bytes)) == 0, cudaErrorMemoryAllocation);
  void* pointer = map_on_device({MemoryKind::device, bytes, file});
  // These bytes are NaN in every floating-point type, so reading before writing shows.
  if (bytes <= kMostBytesToPoison) std::memset(host_address(pointer), 0xff, bytes);
  const std::scoped_lock lock(blocks_mutex);
  context.bytes += bytes;
  return pointer;
}

void* allocate_pinned(std::size_t bytes) {
  context_on(current_ordinal());
  if (bytes == 0) return nullptr;
  void* address =
      ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(address != MAP_FAILED, cudaErrorMemoryAllocation);
  return add_block(address, {MemoryKind::pinned, bytes});
}

void register_pinned(void* pointer, std::size_t bytes) {
  context_on(current_ordinal());
  add_block(pointer, {MemoryKind::registered, bytes});
}

void* import_memory(const ExportedMemory& exported) {
  context_on(current_ordinal());
  require(exported.pid != ::getpid(), cudaErrorDeviceUninitialized);
  require(exported.gpu == gpu_at(current_ordinal()).number, cudaErrorInvalidResourceHandle);
  const int file =
      ::open(text("/proc/", exported.pid, "/fd/", exported.file).c_str(), O_RDWR | O_CLOEXEC);
  require(file >= 0, cudaErrorInvalidResourceHandle);
  return map_on_device({MemoryKind::imported, exported.bytes, file});
}

ExportedMemory export_memory(const void* pointer) {
  const std::scoped_lock lock(blocks_mutex);
  const Block* block = block_holding(pointer, 0);
  require(block != nullptr && block->kind == MemoryKind::device, cudaErrorInvalidValue);
  return {::getpid(), block->file, gpu_at(ordinal_of(pointer).value_or(-1)).number, block->bytes};
}

void release(void* pointer, MemoryKind kind) {
  const std::scoped_lock lock(blocks_mutex);
  const auto found = blocks().find(number_of(pointer));
  require(found != blocks().end() && found->second.kind == kind, cudaErrorInvalidValue);
  const Block block = blocks().extract(found).mapped();
  if (kind == MemoryKind::device) context_on(ordinal_of(pointer).value_or(-1)).bytes -= block.bytes;
  if (kind != MemoryKind::registered) ::munmap(host_address(pointer), block.bytes);
  if (block.file >= 0) ::close(block.file);
}

bool is_allocated(const void* pointer, std::size_t bytes) {
  const std::scoped_lock lock(blocks_mutex);
  return block_holding(pointer, bytes) != nullptr;
}

}  // namespace stand_in
