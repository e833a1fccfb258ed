#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include <ATen/core/Tensor.h>

namespace corral {

/// Samples along the first dimension of both tensors: a whole data set, or a batch of one.
struct Samples {
  at::Tensor inputs;
  at::Tensor targets;

  std::int64_t size() const { return inputs.size(0); }
};

/// Reads an IDX file of bytes (MNIST's format), plain or gzipped, as a uint8 tensor.
at::Tensor read_idx(const std::filesystem::path& path);

namespace detail {

struct LoaderOptions {
  std::int64_t batch_size = 1;
  int rank = 0;
  int world_size = 1;
  c10::Device device = c10::kCPU;
};

/// All that decides the next batch. It counts samples of all ranks, so it suits any number of them.
struct LoaderPosition {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t offset = 0;
};

}  // namespace detail

/// An endless stream of training batches, made by `TorchTrial::loader`.
///
/// Every epoch is one shuffle that all ranks share. A step takes the next `batch_size` samples for
/// each rank, so N ranks of batch B/N see exactly what one rank of batch B sees. Samples too few
/// for a last step are left out of that epoch. Data of up to 1 GiB is kept on the device.
class Loader {
 public:
  Samples next();

  /// The epoch of the next batch, from 0.
  std::int64_t epoch() const { return position_->epoch; }
  std::int64_t steps_per_epoch() const { return data_.size() / samples_per_step(); }

 private:
  friend class TorchTrial;
  Loader(const Samples& data, const detail::LoaderOptions& options,
         std::shared_ptr<detail::LoaderPosition> position);

  std::int64_t samples_per_step() const { return options_.batch_size * options_.world_size; }
  void leave_spent_epoch();

  Samples data_;
  detail::LoaderOptions options_;
  std::shared_ptr<detail::LoaderPosition> position_;
  at::Tensor order_;
  std::pair<std::uint64_t, std::int64_t> ordered_for_;  ///< Seed and epoch.
};

}  // namespace corral
