#include "tuning/packing/size_model.h"

#include <algorithm>

#include "tuning/search/domain.h"

namespace corral::detail {
namespace {

constexpr std::size_t kMostMeasurements = 512;

/// A smaller difference between two measurements says nothing about their parameters.
constexpr double kNotableRatio = 1.1;

bool is_notably_larger(const Footprint& one, const Footprint& other) {
  return static_cast<double>(one.gpu_bytes) > kNotableRatio * static_cast<double>(other.gpu_bytes);
}

/// Whether it takes only floats of 1 or less, as a learning rate or a probability does.
bool is_a_rate(const Domain& domain) {
  const auto is_small_float = [](const Value& value) {
    const auto* number = value.get_if<double>();
    return number != nullptr ? *number <= 1 : value == Value(0);
  };
  if (const auto* choice = std::get_if<Choice>(&domain))
    return std::ranges::all_of(choice->values, is_small_float);
  if (const auto* range = std::get_if<Uniform>(&domain)) return range->high <= 1;
  const auto* range = std::get_if<LogUniform>(&domain);
  return range != nullptr && range->high <= 1;
}

}  // namespace

SizeModel::SizeModel(const Space& space) {
  for (const auto& [name, parameter] : space)
    trends_[name] = is_a_rate(parameter.domain) ? Trend::none : Trend::rising;
}

std::optional<Footprint> SizeModel::bound(const Config& config) const {
  const Value::Map values = values_of(config);
  std::optional<Footprint> least;
  Footprint floor;
  for (const Measured& each : measured_) {
    if (is_at_least(each.values, values) && (!least || each.footprint.gpu_bytes < least->gpu_bytes))
      least = each.footprint;
    if (is_at_least(values, each.values)) floor.cover(each.footprint);
  }
  if (least) least->cover(floor);
  return least;
}

void SizeModel::add(const Config& config, Footprint footprint) {
  const Value::Map values = values_of(config);
  const auto same = std::ranges::find(measured_, values, &Measured::values);
  if (same != measured_.end()) {
    footprint.cover(same->footprint);
    measured_.erase(same);
  }
  for (const Measured& each : measured_) {
    if (is_notably_larger(footprint, each.footprint) && is_at_least(each.values, values))
      correct(values, each.values);
    if (is_notably_larger(each.footprint, footprint) && is_at_least(values, each.values))
      correct(each.values, values);
  }
  measured_.push_back({values, footprint});
  if (measured_.size() > kMostMeasurements) measured_.pop_front();
}

std::optional<std::pair<std::uint64_t, std::uint64_t>> SizeModel::range_bytes() const {
  if (measured_.empty()) return std::nullopt;
  const auto [least, most] = std::ranges::minmax_element(
      measured_, {}, [](const Measured& each) { return each.footprint.gpu_bytes; });
  return std::pair(least->footprint.gpu_bytes, most->footprint.gpu_bytes);
}

/// A conditional parameter that the config lacks is null.
Value::Map SizeModel::values_of(const Config& config) const {
  Value::Map values;
  for (const auto& [name, trend] : trends_) values[name] = config.get(name, Value());
  return values;
}

bool SizeModel::is_at_least(const Value::Map& one, const Value::Map& other) const {
  return std::ranges::all_of(trends_, [&](const auto& entry) {
    const auto& [name, trend] = entry;
    if (trend == Trend::none || same_value(one.at(name), other.at(name))) return true;
    const std::optional<double> first = number_in(one.at(name));
    const std::optional<double> second = number_in(other.at(name));
    if (!first || !second || trend == Trend::unknown) return false;
    return (*first > *second) == (trend == Trend::rising);
  });
}

/// `smaller` was taken to be at least as large. Any parameter in which they differ may be why not.
void SizeModel::correct(const Value::Map& larger, const Value::Map& smaller) {
  for (auto& [name, trend] : trends_) {
    if (same_value(larger.at(name), smaller.at(name))) continue;
    const bool rises = number_in(larger.at(name)) > number_in(smaller.at(name));
    if (trend != Trend::none) {
      trend = Trend::unknown;
    } else {
      trend = rises ? Trend::rising : Trend::falling;
    }
  }
}

}  // namespace corral::detail
