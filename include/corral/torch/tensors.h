#pragma once

#include <map>
#include <string>

#include <ATen/core/Tensor.h>

#include "corral/checkpoint.h"

namespace corral {

/// Lets dense tensors of any dtype and strides travel in calls and objects. A tensor arrives
/// contiguous, on the CPU and without a gradient. If it came through shared memory it is a private
/// mapping: nothing is copied, and writing to it changes no other process's tensor. Writing a
/// sparse, nested or quantised tensor throws InvalidInput.
///
/// From a checkpoint, a tensor that was on a GPU comes back on this rank's GPU.
template <>
struct Codec<at::Tensor> {
  static void write(Writer& writer, const at::Tensor& tensor);
  static at::Tensor read(const Reader& reader);

  /// Used by `Trial::track`. If the checkpoint was made without a GPU, `tracked` keeps its device.
  /// A leaf that requires a gradient stays the same tensor object, since an optimizer may hold it.
  static void restore(const Reader& reader, at::Tensor& tracked);
};

}  // namespace corral
