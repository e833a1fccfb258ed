#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "corral/trainers/data/sampler.h"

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

namespace detail {

/// Takes a pixel to `pixel * scale + shift`, for each channel.
struct Normaliser {
  std::vector<float> scale;
  std::vector<float> shift;
};

/// Throws InvalidInput if `images` does not suit that many channels.
Normaliser normaliser_for(const Images& images, std::int64_t channels, bool bytes);

/// Crops, flips and normalises a batch in one pass. Both arrays are row-major, and hold an image
/// for each pick. Pixel is std::uint8_t or float.
template <class Pixel>
void transform_images(const Pixel* from, float* to, std::int64_t height, std::int64_t width,
                      std::span<const Pick> picks, const Normaliser& normaliser);

}  // namespace detail
}  // namespace corral
