#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

namespace corral {

/// Samples along the first dimension of both tensors: a whole data set, or a batch of one.
struct Samples {
  at::Tensor inputs;
  at::Tensor targets;

  std::int64_t size() const { return inputs.size(0); }
};

/// A data set that is not simply two tensors.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::int64_t size() const = 0;

  /// These samples, on the CPU. A loader's workers call it at the same time.
  virtual Samples batch(std::span<const std::int64_t> indexes) const = 0;
};

// Each reader takes plain or gzipped files, and throws InvalidInput, naming the one that is wrong.

/// MNIST's format.
at::Tensor read_idx(const std::filesystem::path& path);

/// NumPy's format, with integers, real numbers or booleans.
at::Tensor read_npy(const std::filesystem::path& path);

/// Files of CIFAR-10's binary version, joined: uint8 images of [3, 32, 32], and int64 labels.
Samples read_cifar10(const std::vector<std::filesystem::path>& paths);

}  // namespace corral
