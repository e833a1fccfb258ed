#include "trainers/torch/augmenter.h"

#include <algorithm>
#include <cstring>

#include <ATen/ops/addcmul.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>

#include "runtime/error.h"

namespace corral::detail {
namespace {

at::Tensor for_each_channel(const std::vector<float>& values, c10::Device device) {
  const at::Tensor staged = empty_for(device, {std::ssize(values), 1, 1}, at::kFloat);
  std::ranges::copy(values, staged.data_ptr<float>());
  return staged.to(device, at::kFloat, /*non_blocking=*/true);
}

}  // namespace

Normaliser normaliser_of(const Images& images, const at::Tensor& inputs) {
  if (inputs.dim() != 4) {
    throw InvalidInput(c10::str("images must be [samples, channels, height, width], and these are ",
                                inputs.sizes(), "; unsqueeze(1) gives grey ones their channel"));
  }
  return normaliser_for(images, inputs.size(1), inputs.scalar_type() == at::kByte);
}

at::Tensor empty_for(c10::Device device, at::IntArrayRef shape, at::ScalarType dtype) {
  return at::empty(shape, at::TensorOptions(dtype).pinned_memory(device.is_cuda()));
}

at::Tensor table_of(std::span<const Pick> picks, c10::Device device) {
  static_assert(sizeof(Pick) == 4 * sizeof(std::int64_t));
  at::Tensor table = empty_for(device, {std::ssize(picks), 4}, at::kLong);
  std::memcpy(table.data_ptr(), picks.data(), picks.size_bytes());
  return table;
}

Augmenter::Augmenter(const Images& images, const at::Tensor& like, c10::Device device)
    : pad_(images.pad), flips_(images.flip), takes_bytes_(like.scalar_type() == at::kByte) {
  const Normaliser normaliser = normaliser_of(images, like);
  scale_ = for_each_channel(normaliser.scale, device);
  shift_ = for_each_channel(normaliser.shift, device);
  const at::TensorOptions indexes = at::TensorOptions(at::kLong).device(device);
  rows_ = at::arange(like.size(2), indexes).add(pad_);
  columns_ = at::arange(like.size(3), indexes).add(pad_);
  mirrored_columns_ = columns_.flip(0);
}

bool Augmenter::suits(const at::Tensor& inputs) const {
  return inputs.dim() == 4 && inputs.size(1) == scale_.numel() && inputs.size(2) == rows_.numel() &&
         inputs.size(3) == columns_.numel() && takes_bytes_ == (inputs.scalar_type() == at::kByte);
}

at::Tensor Augmenter::apply(at::Tensor inputs, const at::Tensor& table) const {
  if (!takes_bytes_) inputs = inputs.to(at::kFloat);
  if (pad_ > 0 || flips_) inputs = crop(inputs, table);
  return at::addcmul(shift_, inputs.to(at::kFloat), scale_);
}

at::Tensor Augmenter::crop(const at::Tensor& images, const at::Tensor& table) const {
  const auto field = [&](std::int64_t column) { return table.narrow(1, column, 1); };
  const at::Tensor rows = rows_.add(field(1));
  const at::Tensor columns = at::where(field(3).ne(0), mirrored_columns_, columns_).add(field(2));
  const at::Tensor padded = at::constant_pad_nd(images, {pad_, pad_, pad_, pad_});
  const std::int64_t count = images.size(0);
  return padded
      .gather(2, rows.view({count, 1, -1, 1}).expand({-1, images.size(1), -1, padded.size(3)}))
      .gather(3, columns.view({count, 1, 1, -1}).expand(images.sizes()));
}

}  // namespace corral::detail
