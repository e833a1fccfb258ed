#include "app/check/comparison.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace corral::detail {
namespace {

/// Infinite if they differ and are not both finite numbers.
double gap_between(std::optional<double> one, std::optional<double> other) {
  if (same_reading(one, other)) return 0;
  if (!one || !other || !std::isfinite(*one) || !std::isfinite(*other)) return HUGE_VAL;
  return std::abs(*one - *other);
}

/// Every metric that the two runs do not report exactly alike, in the iterations that both have.
std::vector<Difference> exact_differences(const Curve& expected, const Curve& found) {
  std::vector<Difference> differences;
  for (std::size_t i = 0; i < std::min(expected.size(), found.size()); ++i) {
    const auto iteration = static_cast<std::int64_t>(i + 1);
    std::set<std::string> names;
    for (const auto& entry : expected[i]) names.insert(entry.first);
    for (const auto& entry : found[i]) names.insert(entry.first);
    for (const std::string& name : names) {
      Difference difference{iteration, name, reported_at(expected, iteration, name),
                            reported_at(found, iteration, name)};
      if (!same_reading(difference.expected, difference.found))
        differences.push_back(std::move(difference));
    }
  }
  return differences;
}

}  // namespace

std::optional<double> reported_at(const Curve& curve, std::int64_t iteration,
                                  const std::string& metric) {
  if (iteration < 1 || iteration > std::ssize(curve)) return std::nullopt;
  const Metrics& report = curve[iteration - 1];
  const auto found = report.find(metric);
  if (found == report.end()) return std::nullopt;
  return found->second;
}

bool same_reading(std::optional<double> one, std::optional<double> other) {
  return one == other || (one && other && std::isnan(*one) && std::isnan(*other));
}

Metrics Baseline::noise(std::int64_t from) const {
  Metrics early;
  Metrics late;
  for (std::size_t one = 0; one < curves_.size(); ++one) {
    for (std::size_t other = 0; other < one; ++other) {
      for (const Difference& difference : exact_differences(curves_[one], curves_[other])) {
        double& widest = (difference.iteration < from ? early : late)[difference.metric];
        widest = std::max(widest, gap_between(difference.expected, difference.found));
      }
    }
  }
  // A loss that falls steeply varies most at first, so early gaps count only if there are no
  // others.
  late.merge(early);
  return late;
}

std::vector<Difference> Baseline::differences(const Curve& expected, const Curve& found,
                                              std::int64_t after, double margin,
                                              double tolerance) const {
  Metrics gaps = noise(after);
  std::vector<Difference> differences = exact_differences(expected, found);
  std::erase_if(differences, [&](const Difference& difference) {
    const double size = std::abs(difference.expected.value_or(0));
    const double rounding = std::isfinite(size) ? tolerance * size : 0;
    return difference.iteration <= after ||
           gap_between(difference.expected, difference.found) <=
               std::max(margin * gaps[difference.metric], rounding);
  });
  return differences;
}

}  // namespace corral::detail
