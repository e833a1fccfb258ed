#include "trainers/data/images.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

template <class Pixel>
void transform_plane(const Pixel* __restrict from, float* __restrict to, std::int64_t height,
                     std::int64_t width, const Pick& pick, float scale, float shift) {
  std::fill_n(to, height * width, shift);  // What a pixel of padding becomes.
  const std::int64_t first = std::max<std::int64_t>(0, -pick.right);
  const std::int64_t last = std::min(width, width - pick.right);
  for (std::int64_t y = std::max<std::int64_t>(0, -pick.down);
       y < std::min(height, height - pick.down); ++y) {
    const Pixel* const row = from + ((y + pick.down) * width);
    float* const result = to + (y * width);
    for (std::int64_t x = first; x < last; ++x)
      result[x] = (static_cast<float>(row[x + pick.right]) * scale) + shift;
    if (pick.flip != 0) std::reverse(result, result + width);
  }
}

}  // namespace

Normaliser normaliser_for(const Images& images, std::int64_t channels, bool bytes) {
  const auto of_channel = [&](const char* name, const std::vector<double>& values, auto channel) {
    if (values.size() == 1) return values[0];
    if (std::ssize(values) == channels) return values[channel];
    throw InvalidInput(fmt::format(
        "the images have {}, and {} has {}; give one, or one for each channel. Images must be "
        "[samples, channels, height, width]",
        count_of(channels, "channel"), name, count_of(std::ssize(values), "value")));
  };
  Normaliser normaliser;
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    const double deviation = of_channel("std", images.std, channel);
    if (std::isnan(deviation) || deviation <= 0)
      throw InvalidInput(fmt::format("the images' std is {}; it must be above 0", deviation));
    normaliser.scale.push_back(static_cast<float>(1 / (deviation * (bytes ? 255 : 1))));
    normaliser.shift.push_back(
        static_cast<float>(-of_channel("mean", images.mean, channel) / deviation));
  }
  return normaliser;
}

template <class Pixel>
void transform_images(const Pixel* from, float* to, std::int64_t height, std::int64_t width,
                      std::span<const Pick> picks, const Normaliser& normaliser) {
  for (const Pick& pick : picks) {
    for (std::size_t channel = 0; channel < normaliser.scale.size(); ++channel) {
      transform_plane(from, to, height, width, pick, normaliser.scale[channel],
                      normaliser.shift[channel]);
      from += height * width;
      to += height * width;
    }
  }
}

template void transform_images(const std::uint8_t*, float*, std::int64_t, std::int64_t,
                               std::span<const Pick>, const Normaliser&);
template void transform_images(const float*, float*, std::int64_t, std::int64_t,
                               std::span<const Pick>, const Normaliser&);

}  // namespace corral::detail
