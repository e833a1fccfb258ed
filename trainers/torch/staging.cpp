#include "trainers/torch/staging.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include <ATen/ops/empty.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace corral::detail {
namespace {

constexpr std::int64_t kHalfBytes = std::int64_t{8} << 20U;

at::Tensor as_bytes(const at::Tensor& contiguous) {
  return contiguous.as_strided({contiguous.numel()}, {1}).view(at::kByte);
}

}  // namespace

Staging::Staging(c10::Device device) : device_(device) {}

void Staging::download(const at::Tensor& source, std::span<std::byte> to) {
  if (to.empty()) return;
  const at::Tensor bytes = as_bytes(source.detach().resolve_conj().resolve_neg().contiguous());
  for (std::int64_t offset = 0; offset < bytes.numel();) {
    const at::Tensor staged = take(to.size() - offset);
    staged.copy_(bytes.narrow(0, offset, staged.numel()), /*non_blocking=*/true);
    halves_[0].downloads.push_back({static_cast<const std::byte*>(staged.const_data_ptr()),
                                    to.subspan(offset, staged.numel())});
    offset += staged.numel();
  }
}

void Staging::finish() {
  turn();
  turn();
}

void Staging::upload(std::span<const std::byte> from, const at::Tensor& target) {
  if (from.empty()) return;
  const at::Tensor bytes = as_bytes(target.detach());
  for (std::int64_t offset = 0; offset < bytes.numel();) {
    const at::Tensor staged = take(from.size() - offset);
    std::memcpy(staged.data_ptr(), &from[offset], staged.numel());
    bytes.narrow(0, offset, staged.numel()).copy_(staged, /*non_blocking=*/true);
    offset += staged.numel();
  }
}

at::Tensor Staging::take(std::size_t wanted_bytes) {
  if (halves_[0].used_bytes == kHalfBytes) turn();
  Half& half = halves_[0];
  if (!half.pinned.defined())
    half.pinned = at::empty({kHalfBytes}, at::TensorOptions(at::kByte).pinned_memory(true));
  const std::size_t first = half.used_bytes;
  half.used_bytes = std::min<std::size_t>(first + wanted_bytes, kHalfBytes);
  return half.pinned.slice(0, static_cast<std::int64_t>(first),
                           static_cast<std::int64_t>(half.used_bytes));
}

/// Leaves one half to the GPU, and empties the other.
void Staging::turn() {
  if (halves_[0].used_bytes > 0)
    halves_[0].done.record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
  std::swap(halves_[0], halves_[1]);
  Half& half = halves_[0];
  if (std::exchange(half.used_bytes, 0) > 0) half.done.synchronize();
  for (const Download& download : std::exchange(half.downloads, {}))
    std::memcpy(download.to.data(), download.from, download.to.size());
}

}  // namespace corral::detail
