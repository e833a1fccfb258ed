#pragma once

#include <vector>

namespace corral {

/// How a loader augments and normalises inputs of shape [samples, channels, height, width]. They
/// become floats, and bytes are first divided by 255.
struct Images {
  /// Pads each side with this many zeros, and crops back to the size at a random place.
  int pad = 0;

  /// Mirrors each image left to right, with a chance of one half.
  bool flip = false;

  /// A pixel becomes (pixel - mean) / std. Give one value for each channel, or one for all. `std`
  /// must be above 0.
  std::vector<double> mean{0};
  std::vector<double> std{1};
};

}  // namespace corral
