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

/// A data set that is not simply two tensors. A loader shares ownership of it.
class Dataset {
 public:
  virtual ~Dataset() = default;

  /// The number of samples. A loader asks once, when it is made.
  virtual std::int64_t size() const = 0;

  /// Returns the samples at `indexes`, in that order and on the CPU. Several of a loader's worker
  /// threads may call it at the same time.
  virtual Samples batch(std::span<const std::int64_t> indexes) const = 0;
};

// Each reader takes plain or gzipped files, and reads them whole into CPU tensors. It throws
// InvalidInput, naming the file, if one is missing or damaged.

/// Reads an IDX file, which is MNIST's format.
at::Tensor read_idx(const std::filesystem::path& path);

/// Reads a NumPy .npy file of integers, real numbers or booleans.
at::Tensor read_npy(const std::filesystem::path& path);

/// Reads and joins files of CIFAR-10's binary version: uint8 images of shape [3, 32, 32], and int64
/// labels.
Samples read_cifar10(const std::vector<std::filesystem::path>& paths);

}  // namespace corral
