// The CUDA runtime: allocating, sharing, copying and filling memory.

#include <cstring>

#include "api/cudart.h"
#include "model/counts.h"
#include "model/memory.h"
#include "model/timeline.h"

using namespace stand_in;

namespace {

/// Freeing waits for all work that might still use the memory.
void wait_and_release(void* pointer, MemoryKind kind) {
  if (pointer == nullptr) return;
  Timeline::get().synchronize_device(ordinal_of(pointer));
  release(pointer, kind);
}

cudaMemcpyKind direction_of(const void* to, const void* from) {
  if (ordinal_of(from)) return ordinal_of(to) ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
  return ordinal_of(to) ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

}  // namespace

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return context_call([&] {
    *free = free_bytes(current_ordinal());
    *total = gpu_at(current_ordinal()).memory_bytes();
  });
}

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return runtime_call([&] { *pointer = allocate_on_device(bytes); });
}

cudaError_t cudaFree(void* pointer) {
  return context_call([&] { wait_and_release(pointer, MemoryKind::device); });
}

cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned) {
  return runtime_call([&] { *pointer = allocate_pinned(bytes); });
}

cudaError_t cudaFreeHost(void* pointer) {
  return runtime_call([&] { wait_and_release(pointer, MemoryKind::pinned); });
}

cudaError_t cudaHostRegister(void* pointer, std::size_t bytes, unsigned) {
  return runtime_call([&] { register_pinned(pointer, bytes); });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return runtime_call([&] { wait_and_release(pointer, MemoryKind::registered); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return runtime_call([&] {
    void* const same = const_cast<void*>(pointer);
    if (!is_allocated(pointer, 0)) {
      *attributes = {cudaMemoryTypeUnregistered, cudaInvalidDeviceId};
    } else if (const std::optional<int> ordinal = ordinal_of(pointer)) {
      *attributes = {cudaMemoryTypeDevice, *ordinal, same};
    } else {
      *attributes = {cudaMemoryTypeHost, current_ordinal(), same, same};
    }
  });
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  return context_call([&] {
    const ExportedMemory exported = export_memory(pointer);
    *handle = {};
    std::memcpy(handle->reserved, &exported, sizeof exported);
  });
}

cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned) {
  return runtime_call([&] {
    ExportedMemory exported{};
    std::memcpy(&exported, handle.reserved, sizeof exported);
    *pointer = import_memory(exported);
  });
}

cudaError_t cudaIpcCloseMemHandle(void* pointer) {
  return context_call([&] { release(pointer, MemoryKind::imported); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return context_call([&] {
    if (bytes == 0) return;
    count(Counter::launches);
    if (is_dry_pass()) {
      // The operator's host code reads a result back, which must at least be the same each time.
      if (direction_of(to, from) == cudaMemcpyDeviceToHost) std::memset(to, 0, bytes);
      return;
    }
    for (const void* end : {static_cast<const void*>(to), from})
      require(!ordinal_of(end) || is_allocated(end, bytes), cudaErrorInvalidValue);
    require(kind == cudaMemcpyDefault || kind == direction_of(to, from), cudaErrorInvalidValue);
    Timeline::get().copy(stream, to, from, bytes);
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t status = cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return status == cudaSuccess ? cudaStreamSynchronize(nullptr) : status;
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_ordinal, const void* from, int from_ordinal,
                                std::size_t bytes, cudaStream_t stream) {
  if (bytes > 0 && (ordinal_of(to) != to_ordinal || ordinal_of(from) != from_ordinal))
    return last_error() = cudaErrorInvalidValue;
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemsetAsync(void* pointer, int value, std::size_t bytes, cudaStream_t stream) {
  return context_call([&] {
    if (bytes == 0) return;
    count(Counter::launches);
    if (is_dry_pass()) return;
    require(is_allocated(pointer, bytes), cudaErrorInvalidValue);
    Timeline::get().begin(stream);
    Timeline::get().access(stream, {pointer, bytes, true, "a fill"});
    std::memset(host_address(pointer), value, bytes);
  });
}

cudaError_t cudaMemset(void* pointer, int value, std::size_t bytes) {
  return cudaMemsetAsync(pointer, value, bytes, nullptr);
}
