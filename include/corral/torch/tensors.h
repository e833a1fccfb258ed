#pragma once

#include <map>
#include <string>

#include <ATen/core/Tensor.h>

#include "corral/checkpoint.h"

namespace corral {

/// Lets dense tensors of any dtype and strides travel in calls and objects. One arrives contiguous,
/// on the CPU and without a gradient. If it came through shared memory it is a private mapping of
/// it: nothing is copied, and writing to it changes nobody else's.
///
/// From a checkpoint, a tensor that was on a GPU comes back on this rank's.
template <>
struct Codec<at::Tensor> {
  static void write(Writer& writer, const at::Tensor& tensor);
  static at::Tensor read(const Reader& reader);

  /// For `Trial::track`. If the checkpoint was made without a GPU, `tracked` keeps its device. One
  /// that needs a gradient stays the same tensor, which an optimizer may hold.
  static void restore(const Reader& reader, at::Tensor& tracked);
};

}  // namespace corral
