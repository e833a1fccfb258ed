#pragma once

#include <cstdint>
#include <vector>

namespace corral::detail {

/// A loader's position, which alone determines the next batch. `offset` counts the samples of all
/// ranks, so a position stays valid when the number of ranks changes.
struct LoaderPosition {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t offset = 0;

  bool operator==(const LoaderPosition&) const = default;
};

/// One sample of a batch, and how its image is augmented. All fields are 64 bits wide, so that an
/// array of picks can be copied to a GPU as one matrix.
struct Pick {
  std::int64_t index = 0;
  std::int64_t down = 0;   ///< The crop's vertical offset, from -pad to pad.
  std::int64_t right = 0;  ///< The crop's horizontal offset, from -pad to pad.
  std::int64_t flip = 0;   ///< 1 mirrors the crop.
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

  /// For training, an epoch is one shuffle that all ranks share. Each step gives them equal
  /// batches, and samples too few for a last step are left out. For evaluation, each rank takes a
  /// contiguous part of the samples, in order and unchanged, and none is left out.
  bool training = true;

  std::int64_t steps_per_epoch() const;

  /// Returns `position`, or the start of the next epoch if its own epoch has no step left.
  LoaderPosition settled(LoaderPosition position) const;
  LoaderPosition after(LoaderPosition position) const;

  /// The samples of this rank's batch at `position`, which must be a result of `settled` or
  /// `after`.
  std::vector<Pick> picks(const LoaderPosition& position) const;
};

}  // namespace corral::detail
