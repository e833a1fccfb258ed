#pragma once

#include <ATen/core/Tensor.h>

#include "trainers/data/images.h"

namespace corral::detail {

/// For images like `inputs`. Throws InvalidInput if those are no images, or do not suit `images`.
Normaliser normaliser_of(const Images& images, const at::Tensor& inputs);

/// A tensor in host memory, which is pinned if `device` is a GPU.
at::Tensor empty_for(c10::Device device, at::IntArrayRef shape, at::ScalarType dtype);

/// The picks as a tensor from `empty_for`, with a row for each.
at::Tensor table_of(std::span<const Pick> picks, c10::Device device);

/// Crops, flips and normalises batches on a device, without waiting for it.
class Augmenter {
 public:
  /// For images of the same size and type as `like`.
  Augmenter(const Images& images, const at::Tensor& like, c10::Device device);

  bool suits(const at::Tensor& inputs) const;

  /// `table` is that of the batch's picks, on the device.
  at::Tensor apply(at::Tensor inputs, const at::Tensor& table) const;

 private:
  at::Tensor crop(const at::Tensor& images, const at::Tensor& table) const;

  std::int64_t pad_;
  bool flips_;
  bool takes_bytes_;
  at::Tensor scale_;
  at::Tensor shift_;
  at::Tensor rows_;  ///< The row indexes of an image within its padded form.
  at::Tensor columns_;
  at::Tensor mirrored_columns_;
};

}  // namespace corral::detail
