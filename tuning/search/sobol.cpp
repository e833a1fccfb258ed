#include "tuning/search/sobol.h"

#include <array>
#include <bit>

namespace corral::detail {
namespace {

constexpr unsigned kBits = 32;

struct Dimension {
  std::uint32_t polynomial;
  std::array<std::uint32_t, 7> first_numbers;
};

// From Joe and Kuo 2008, "Constructing Sobol sequences with better two-dimensional projections":
// the table new-joe-kuo-6.21201, from its second dimension on.
constexpr std::array<Dimension, 36> kDimensions{{{3, {1}},
                                                 {7, {1, 3}},
                                                 {11, {1, 3, 1}},
                                                 {13, {1, 1, 1}},
                                                 {19, {1, 1, 3, 3}},
                                                 {25, {1, 3, 5, 13}},
                                                 {37, {1, 1, 5, 5, 17}},
                                                 {41, {1, 1, 5, 5, 5}},
                                                 {47, {1, 1, 7, 11, 19}},
                                                 {55, {1, 1, 5, 1, 1}},
                                                 {59, {1, 1, 1, 3, 11}},
                                                 {61, {1, 3, 5, 5, 31}},
                                                 {67, {1, 3, 3, 9, 7, 49}},
                                                 {91, {1, 1, 1, 15, 21, 21}},
                                                 {97, {1, 3, 1, 13, 27, 49}},
                                                 {103, {1, 1, 1, 15, 7, 5}},
                                                 {109, {1, 3, 1, 15, 13, 25}},
                                                 {115, {1, 1, 5, 5, 19, 61}},
                                                 {131, {1, 3, 7, 11, 23, 15, 103}},
                                                 {137, {1, 3, 7, 13, 13, 15, 69}},
                                                 {143, {1, 1, 3, 13, 7, 35, 63}},
                                                 {145, {1, 3, 5, 9, 1, 25, 53}},
                                                 {157, {1, 3, 1, 13, 9, 35, 107}},
                                                 {167, {1, 3, 1, 5, 27, 61, 31}},
                                                 {171, {1, 1, 5, 11, 19, 41, 61}},
                                                 {185, {1, 3, 5, 3, 3, 13, 69}},
                                                 {191, {1, 1, 7, 13, 1, 19, 1}},
                                                 {193, {1, 3, 7, 5, 13, 19, 59}},
                                                 {203, {1, 1, 3, 9, 25, 29, 41}},
                                                 {211, {1, 3, 5, 13, 23, 1, 55}},
                                                 {213, {1, 3, 7, 3, 13, 59, 17}},
                                                 {229, {1, 3, 1, 3, 5, 53, 69}},
                                                 {239, {1, 1, 5, 5, 23, 33, 13}},
                                                 {241, {1, 1, 7, 7, 1, 61, 123}},
                                                 {247, {1, 1, 7, 9, 13, 61, 49}},
                                                 {253, {1, 3, 3, 5, 3, 55, 33}}}};

std::array<std::uint32_t, kBits> direction_numbers(std::size_t dimension) {
  std::array<std::uint32_t, kBits> numbers{};
  if (dimension == 0) {
    for (unsigned bit = 0; bit < kBits; ++bit) numbers.at(bit) = 1U << (kBits - 1 - bit);
    return numbers;
  }
  const auto& [polynomial, first] = kDimensions.at(dimension - 1);
  const unsigned degree = std::bit_width(polynomial) - 1;
  for (unsigned bit = 0; bit < kBits; ++bit) {
    if (bit < degree) {
      numbers.at(bit) = first.at(bit) << (kBits - 1 - bit);
      continue;
    }
    numbers.at(bit) = numbers.at(bit - degree) >> degree;
    for (unsigned back = 1; back <= degree; ++back) {
      if (((polynomial >> (degree - back)) & 1U) != 0) numbers.at(bit) ^= numbers.at(bit - back);
    }
  }
  return numbers;
}

double scrambled_coordinate(std::uint32_t index, std::size_t dimension, const Random& random) {
  if (dimension > kDimensions.size()) return random.branch(index).unit();
  std::uint32_t plain = 0;
  for (const std::uint32_t number : direction_numbers(dimension)) {
    if ((index & 1U) != 0) plain ^= number;
    index >>= 1U;
  }
  // Whether a bit flips depends on the bits above it, which keeps every stratum whole.
  std::uint32_t scrambled = plain;
  for (unsigned bit = 0; bit < kBits; ++bit) {
    const std::uint64_t above = ((std::uint64_t{1} << kBits) | plain) >> (bit + 1);
    scrambled ^= static_cast<std::uint32_t>(random.branch(above).next() & 1U) << bit;
  }
  return (scrambled + 0.5) * 0x1p-32;
}

}  // namespace

SobolSearcher::SobolSearcher(Axes axes, std::uint64_t seed)
    : axes_(std::move(axes)), random_(Random(seed).branch("sobol")) {
  std::size_t used = 0;
  for (std::size_t axis = 0; axis < axes_.size(); ++axis)
    dimensions_.push_back(is_constant(axes_[axis].domain) ? used : used++);
}

std::optional<Config> SobolSearcher::ask(int trial) {
  return axes_.config_at(axes_.point([&](std::size_t axis) {
    const std::size_t dimension = dimensions_[axis];
    return value_at(axes_[axis].domain,
                    scrambled_coordinate(trial, dimension, random_.branch(dimension)));
  }));
}

}  // namespace corral::detail
