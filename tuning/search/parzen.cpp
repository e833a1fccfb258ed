#include "tuning/search/parzen.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace corral::detail {
namespace {

/// Bailey's (1994) polar method, for three degrees of freedom.
double student_t(Random& random) {
  const double radius = std::sqrt(3 * (std::pow(1 - random.unit(), -2.0 / 3) - 1));
  return radius * std::cos(2 * std::numbers::pi * random.unit());
}

/// The density at `at` of the kernel around each of `centres`, relative to the uniform one.
void evaluate(const Kernel& kernel, double at, const std::vector<double>& centres,
              std::vector<double>& densities) {
  const double floor = kernel.uniform_share;
  if (kernel.categories > 0) {
    const double match = floor + ((1 - floor) * static_cast<double>(kernel.categories));
    std::ranges::transform(centres, densities.begin(),
                           [=](double centre) { return centre == at ? match : floor; });
  } else {
    const double height =
        (1 - floor) * 2 / (std::numbers::pi * std::numbers::sqrt3 * kernel.bandwidth);
    const double sharpness = 1 / (3 * kernel.bandwidth * kernel.bandwidth);
    std::ranges::transform(centres, densities.begin(), [=](double centre) {
      const double base = 1 + ((at - centre) * (at - centre) * sharpness);
      return floor + (height / (base * base));
    });
  }
  std::ranges::transform(centres, densities, densities.begin(), [](double centre, double density) {
    return std::isnan(centre) ? 1 : density;
  });
}

}  // namespace

double Kernel::sample(double centre, Random& random) const {
  if (std::isnan(centre) || random.unit() < uniform_share) return random.unit();
  if (categories > 0) return centre;
  // Reflect the draw back into [0, 1].
  return std::abs(std::remainder(centre + (bandwidth * student_t(random)), 2.0));
}

Parzen::Parzen(std::span<const Position* const> points, std::vector<double> weights,
               double prior_weight, std::vector<Kernel> kernels)
    : points_(points),
      weights_(std::move(weights)),
      prior_weight_(prior_weight),
      total_weight_(std::accumulate(weights_.begin(), weights_.end(), prior_weight)),
      kernels_(std::move(kernels)),
      columns_(kernels_.size(), std::vector<double>(points.size())) {
  for (std::size_t i = 0; i < points.size(); ++i) {
    for (std::size_t coordinate = 0; coordinate < columns_.size(); ++coordinate)
      columns_[coordinate][i] = (*points[i])[coordinate];
  }
}

Parzen::LogDensity Parzen::log_density(const Position& position) const {
  LogDensity result;
  std::vector<double> products = weights_;
  std::vector<double> densities(weights_.size());
  for (std::size_t coordinate = 0; coordinate < columns_.size(); ++coordinate) {
    if (std::isnan(position[coordinate])) continue;
    evaluate(kernels_[coordinate], position[coordinate], columns_[coordinate], densities);
    std::ranges::transform(products, densities, products.begin(), std::multiplies());
    result.marginals += std::log(
        std::transform_reduce(weights_.begin(), weights_.end(), densities.begin(), prior_weight_) /
        total_weight_);
  }
  result.joint =
      std::log(std::reduce(products.begin(), products.end(), prior_weight_) / total_weight_);
  return result;
}

const Position* Parzen::pick(Random& random) const {
  double left = random.unit() * total_weight_;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    left -= weights_[i];
    if (left < 0) return points_[i];
  }
  return nullptr;
}

}  // namespace corral::detail
