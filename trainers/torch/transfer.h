#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "trainers/torch/collective.h"
#include "trainers/torch/staging.h"

/// How tensors get into a checkpoint's memory, and out of it.

namespace corral::detail {

/// Copies a tensor of any device and strides to row-major bytes, with no intermediate copy.
void copy_out(const at::Tensor& tensor, std::span<std::byte> bytes);

/// The tensors of one file that is being saved.
class TensorsToSave {
 public:
  void add(const at::Tensor& tensor, std::size_t offset);

  std::size_t gpu_bytes() const;

  /// Whether all that are on a GPU are on the current one.
  bool can_snapshot() const;

  /// Replaces each tensor by a copy on its own device, and waits for those copies, since other
  /// streams and processes may write the originals next.
  void snapshot();

  /// Writes each tensor at its offset. After `snapshot`, any thread may call it, and it holds up
  /// none of the trial's streams.
  void write(std::span<std::byte> data) const;

 private:
  struct Placed {
    at::Tensor tensor;
    std::size_t offset;
  };

  std::vector<Placed> tensors_;
  std::optional<c10::Device> snapshot_on_;
};

/// Fills tensors from a checkpoint that is being restored.
class Restorer {
 public:
  /// With `ranks`, only rank 0 reads what goes to a GPU, and sends it to the others. All must then
  /// make the same calls.
  explicit Restorer(c10::Device device, Collective* ranks = nullptr)
      : device_(device), ranks_(ranks), staging_(device) {}

  /// As `target.copy_(saved)`, for a contiguous tensor in host memory of the same shape.
  void fill(const at::Tensor& target, const at::Tensor& saved);

 private:
  c10::Device device_;
  Collective* ranks_;
  Staging staging_;
};

}  // namespace corral::detail
