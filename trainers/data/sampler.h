#pragma once

#include <cstdint>
#include <vector>

namespace corral::detail {

/// All that decides a batch. It counts the samples of all ranks, so it suits any number of them.
struct LoaderPosition {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t offset = 0;

  bool operator==(const LoaderPosition&) const = default;
};

/// One sample of a batch, and how its image is changed.
struct Pick {
  std::int64_t index = 0;
  std::int64_t down = 0;   ///< How far the crop lies below the image itself: from -pad to pad.
  std::int64_t right = 0;  ///< Likewise.
  std::int64_t flip = 0;   ///< 1 mirrors the crop. All are as wide, so picks make a matrix.
};

/// Says which samples a rank takes at each position. It holds no state, so any thread can make any
/// batch, and starting an epoch costs nothing.
struct Sampler {
  std::int64_t size = 0;
  std::int64_t batch_size = 1;
  int rank = 0;
  int world_size = 1;
  int pad = 0;
  bool flip = false;

  /// For training, an epoch is one shuffle that all ranks share. Each step deals them equal
  /// batches, and samples too few for a last step are left out. Otherwise each rank takes a run of
  /// the samples, in order and unchanged, and none is left out.
  bool training = true;

  std::int64_t steps_per_epoch() const;

  /// The start of the next epoch, if `position` has no step left in its own.
  LoaderPosition settled(LoaderPosition position) const;
  LoaderPosition after(LoaderPosition position) const;

  /// `position` must be settled.
  std::vector<Pick> picks(const LoaderPosition& position) const;
};

}  // namespace corral::detail
