#pragma once

#include <vector>

namespace corral {

/// What a loader does to inputs of shape [samples, channels, height, width]. They become floats,
/// and bytes are first divided by 255.
struct Images {
  /// Pads each side with this many zeros, and crops back to the size at a random place.
  int pad = 0;

  /// Mirrors half of them left to right.
  bool flip = false;

  /// Subtracted, and then divided by. One for each channel, or one for all.
  std::vector<double> mean{0};
  std::vector<double> std{1};
};

}  // namespace corral
