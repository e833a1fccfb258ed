#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include <c10/core/Stream.h>

#include "trainers/torch/collective.h"

namespace corral::detail {

/// Keeps a model the same on every rank (Li et al. 2020, "PyTorch Distributed").
///
/// Construction copies rank 0's parameters and buffers to all. From then on every backward pass
/// leaves each gradient averaged over the ranks, and each buffer as rank 0 has it. Gradients live
/// in flat buckets, and a bucket is sent as soon as it is whole, while the pass goes on.
class DataParallel {
 public:
  static constexpr std::size_t kBucketBytes = std::size_t{1} << 20U;

  /// The first bucket holds about `first_bucket_bytes`, so that sending starts early. Each later
  /// bucket is twice as large as the one before, up to 32 times the first.
  DataParallel(const std::vector<at::Tensor>& parameters, std::vector<at::Tensor> buffers,
               Collective& collective, std::size_t first_bucket_bytes = kBucketBytes);
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;
  ~DataParallel();

  /// Makes this model send only at the end of a backward pass, after `earlier` has. Models that
  /// share a collective need this: all ranks must exchange in the same order, although their
  /// backward passes may reach the models in different orders.
  void follow(DataParallel& earlier) { earlier_ = &earlier; }

  /// While syncing is off, backward passes exchange nothing. Returns the previous setting.
  bool set_syncing(bool syncing);

 private:
  struct Slot {
    at::Tensor parameter;
    at::Tensor gradient;  ///< Its part of the bucket.
    bool ready = false;
  };
  struct Bucket {
    at::Tensor flat;
    std::vector<Slot> slots;
    std::size_t ready = 0;
    /// The streams on which this pass wrote to the bucket.
    std::unordered_set<c10::Stream> streams;
  };

  void add_bucket(const std::vector<at::Tensor>& parameters);
  void on_gradient(std::size_t bucket, std::size_t slot);
  static void move_into_bucket(std::span<const Slot> slots, bool crosses_streams);
  void send(Bucket& bucket);
  void finish_pass();
  void adopt_gradients_of_others();
  void broadcast_buffers();

  Collective& collective_;
  DataParallel* earlier_ = nullptr;
  std::vector<at::Tensor> buffers_;
  std::vector<at::Tensor> frozen_;
  std::vector<Bucket> buckets_;
  std::mutex mutex_;  ///< Autograd calls from a thread for each device.
  std::size_t sent_ = 0;
  std::vector<float> own_uses_;  ///< For each slot, 1 if this rank's last pass had a gradient.
  std::vector<float> users_;     ///< The sum of that over the ranks.
  bool syncing_ = true;
  std::optional<int> pass_;  ///< Autograd's id of the pass in progress.
};

}  // namespace corral::detail
