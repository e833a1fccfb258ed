#include "tuning/search/gp_space.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace corral::detail {
namespace {

constexpr double kAbsentNumber = 0.5;
constexpr double kAbsentCategory = -1;

/// A value up to this far outside a narrowed range still tells something of the range's end.
constexpr double kFurthestOutside = 0.25;

/// By the Box-Muller transform.
double normal_draw(Random& random) {
  const double radius = std::sqrt(-2 * std::log(1 - random.unit()));
  return radius * std::cos(2 * std::numbers::pi * random.unit());
}

}  // namespace

GpSpace::GpSpace(Axes axes) : axes_(std::move(axes)) {
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (count_values(axes_[axis].domain) == 1) continue;
    varying_.push_back(axis);
    auto* choice = std::get_if<Choice>(&domains_.emplace_back(axes_[axis].domain));
    const auto is_number = [](const Value& value) {
      return std::isfinite(number_in(value).value_or(NAN));
    };
    is_ordered_.push_back(choice == nullptr || std::ranges::all_of(choice->values, is_number));
    if (choice != nullptr && is_ordered_.back())
      std::ranges::stable_sort(choice->values, {}, number_in);
  }
}

std::optional<Inputs> GpSpace::inputs_of(const Config& config) const {
  Inputs inputs = given_in(config);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!config.contains(axes_[varying_[i]].name)) {
      inputs[i] = is_ordered_[i] ? kAbsentNumber : kAbsentCategory;
    } else if (std::isnan(inputs[i]) || std::abs(inputs[i] - 0.5) > 0.5 + kFurthestOutside) {
      return std::nullopt;
    }
  }
  return inputs;
}

Inputs GpSpace::given_in(const Config& config) const {
  Inputs inputs(varying_.size(), NAN);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = axes_[varying_[i]].name;
    if (config.contains(name)) inputs[i] = coordinate_of(i, config.get<Value>(name));
  }
  return inputs;
}

Inputs GpSpace::draw(Random& random) const {
  Inputs inputs(varying_.size());
  for (double& coordinate : inputs) coordinate = random.unit();
  return snapped(inputs);
}

Inputs GpSpace::near(Inputs inputs, double reach, Random& random) const {
  const std::size_t surely_moved = random.index(inputs.size());
  const double chance = random.unit() < 0.5 ? 0.5 : 1 / static_cast<double>(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_ordered_[i] && (i == surely_moved || random.unit() < chance)) {
      // The one that surely moves must be able to reach its neighbouring values.
      const double cell =
          i == surely_moved ? 1 / static_cast<double>(count_values(domains_[i]).value_or(1'000'000))
                            : 0;
      inputs[i] = std::clamp(inputs[i] + (std::max(reach, cell) * normal_draw(random)), 0.0, 1.0);
    } else if (!is_ordered_[i] &&
               (i == surely_moved || inputs[i] == kAbsentCategory || random.unit() < reach)) {
      inputs[i] = random.unit();
    }
  }
  return snapped(inputs);
}

Axes::Point GpSpace::point_at(const Inputs& inputs) const {
  return axes_.point([&](std::size_t axis) {
    const auto found = std::ranges::lower_bound(varying_, axis);
    if (found == varying_.end() || *found != axis) return nth_value(axes_[axis].domain, 0);
    const auto coordinate = found - varying_.begin();
    return value_at(domains_[coordinate], std::clamp(inputs[coordinate], 0.0, 1.0));
  });
}

Inputs GpSpace::inputs_at(const Axes::Point& point) const {
  Inputs inputs;
  for (std::size_t i = 0; i < varying_.size(); ++i) {
    const std::optional<Value>& value = point[varying_[i]];
    const double absent = is_ordered_[i] ? kAbsentNumber : kAbsentCategory;
    inputs.push_back(value ? coordinate_of(i, *value) : absent);
  }
  return inputs;
}

double GpSpace::coordinate_of(std::size_t coordinate, const Value& value) const {
  return position_of(domains_[coordinate], value).value_or(NAN);
}

}  // namespace corral::detail
