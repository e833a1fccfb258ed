#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "corral/torch/images.h"
#include "trainers/data/sampler.h"

namespace corral::detail {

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

}  // namespace corral::detail
