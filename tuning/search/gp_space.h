#pragma once

#include <optional>
#include <vector>

#include "tuning/search/axes.h"
#include "tuning/search/gaussian_process.h"

namespace corral::detail {

/// A space as a Gaussian process sees it, with a coordinate for each parameter that varies.
///
/// A choice of numbers is ordered, and its values lie evenly spaced by rank. A conditional
/// parameter that a config lacks lies in the middle of its range, or in a category of its own.
class GpSpace {
 public:
  explicit GpSpace(Axes axes);

  const std::vector<bool>& is_ordered() const { return is_ordered_; }
  const std::string& name_of(std::size_t coordinate) const {
    return axes_[varying_[coordinate]].name;
  }
  const Domain& domain_of(std::size_t coordinate) const { return domains_[coordinate]; }

  /// Nothing if the config lies well outside the space, as it may after a resume has narrowed that.
  std::optional<Inputs> inputs_of(const Config& config) const;

  /// The coordinates that the config gives, and NaN for the others.
  Inputs given_in(const Config& config) const;

  /// The nearest point of the space. It rounds to whole numbers and steps, and applies each `when`.
  Inputs snapped(const Inputs& inputs) const { return inputs_at(point_at(inputs)); }
  Config config_at(const Inputs& inputs) const { return axes_.config_at(point_at(inputs)); }

  Inputs draw(Random& random) const;

  /// Moves some coordinates by about `reach`, or to other categories. The result is snapped.
  Inputs near(Inputs inputs, double reach, Random& random) const;

 private:
  Axes::Point point_at(const Inputs& inputs) const;
  Inputs inputs_at(const Axes::Point& point) const;
  double coordinate_of(std::size_t coordinate, const Value& value) const;

  Axes axes_;
  std::vector<std::size_t> varying_;  ///< The axis of each coordinate.
  std::vector<Domain> domains_;       ///< By coordinate. A choice of numbers is sorted here.
  std::vector<bool> is_ordered_;
};

}  // namespace corral::detail
