#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

/// Device memory and pinned host memory. Device memory is a memfd in this process. A pointer to it
/// has the ordinal in its top byte, which is no valid address, so the host faults if it reads one.

namespace stand_in {

inline constexpr unsigned kTagShift = 56;
inline constexpr std::uintptr_t kTagOfOrdinalZero = 0x10;

/// Nothing for a pointer to host memory.
inline std::optional<int> ordinal_of(const void* pointer) {
  const std::uintptr_t tag = reinterpret_cast<std::uintptr_t>(pointer) >> kTagShift;
  if (tag < kTagOfOrdinalZero) return std::nullopt;
  return static_cast<int>(tag - kTagOfOrdinalZero);
}

/// Where the bytes behind a device pointer really are. A host pointer stays as it is.
inline std::byte* host_address(const void* pointer) {
  constexpr std::uintptr_t kAddressBits = (std::uintptr_t{1} << kTagShift) - 1;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(pointer) & kAddressBits);
}

enum class MemoryKind : std::uint8_t { device, imported, pinned, registered };

/// What a CUDA IPC handle holds.
struct ExportedMemory {
  int pid;
  int file;
  int gpu;
  std::size_t bytes;
};

std::size_t free_bytes(int ordinal);

// These four work on the current GPU, and throw CudaError.
void* allocate_on_device(std::size_t bytes);
void* allocate_pinned(std::size_t bytes);
void register_pinned(void* pointer, std::size_t bytes);
void* import_memory(const ExportedMemory& exported);

ExportedMemory export_memory(const void* pointer);

/// Throws CudaError unless `pointer` is the start of a block of this kind.
void release(void* pointer, MemoryKind kind);

/// Whether the bytes lie within one block, of any kind.
bool is_allocated(const void* pointer, std::size_t bytes);

}  // namespace stand_in
