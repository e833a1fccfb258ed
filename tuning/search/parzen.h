#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/random.h"

namespace corral::detail {

/// A point of the unit cube. A coordinate that it lacks is NaN.
using Position = std::vector<double>;

/// How one coordinate of an observation spreads to its neighbours.
struct Kernel {
  std::size_t categories = 0;  ///< 0 for an ordered coordinate.
  double bandwidth = 1;        ///< Used for an ordered coordinate.
  double uniform_share = 0;    ///< The share of the mass that is spread evenly over all values.

  /// A draw around `centre`.
  double sample(double centre, Random& random) const;
};

/// A Parzen estimator: a weighted mixture with one product kernel for each observation, and the
/// uniform prior. Ordered coordinates use Student's t with three degrees of freedom, whose tails
/// keep the search from closing in too soon, and which needs no exp(). An observation that lacks a
/// coordinate is uniform in it.
class Parzen {
 public:
  struct LogDensity {
    double joint = 0;
    double marginals = 0;  ///< As if the coordinates were independent.
  };

  Parzen(std::span<const Position* const> points, std::vector<double> weights, double prior_weight,
         std::vector<Kernel> kernels);

  /// The log density at `position`, over the coordinates that it has.
  LogDensity log_density(const Position& position) const;

  /// Draws a component of the mixture by weight, and returns its centre. Null means the prior.
  const Position* pick(Random& random) const;

  const Kernel& kernel(std::size_t coordinate) const { return kernels_[coordinate]; }

 private:
  std::span<const Position* const> points_;
  std::vector<double> weights_;
  double prior_weight_;
  double total_weight_;
  std::vector<Kernel> kernels_;
  std::vector<std::vector<double>> columns_;  ///< By coordinate, so that the loops vectorise.
};

}  // namespace corral::detail
