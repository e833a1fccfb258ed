#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "corral/value.h"

namespace corral::detail {

/// A run's reports. That of iteration 1 comes first.
using Curve = std::vector<Metrics>;

/// Nothing if the run has no such iteration, or did not report the metric in it.
std::optional<double> reported_at(const Curve& curve, std::int64_t iteration,
                                  const std::string& metric);

/// Equality, under which NaN equals NaN.
bool same_reading(std::optional<double> one, std::optional<double> other);

/// A metric that two runs report differently. A run that did not report it has no value.
struct Difference {
  std::int64_t iteration = 0;
  std::string metric;
  std::optional<double> expected;
  std::optional<double> found;
};

/// The unbroken runs of a trial, and from them how much each metric varies by itself.
class Baseline {
 public:
  /// A curve may be cut short, as the first half of a restored run is.
  void add(Curve curve) { curves_.push_back(std::move(curve)); }

  const Curve& first() const { return curves_.at(0); }

  /// For each metric that is not the same in all runs, the widest gap between two of them in one
  /// iteration, from iteration `from` on. It is infinite if only some have a finite value.
  Metrics noise(std::int64_t from) const;

  /// Where `found` differs from `expected` after iteration `after`, by more than `margin` times the
  /// noise and by more than `tolerance` times the value. The earliest come first.
  std::vector<Difference> differences(const Curve& expected, const Curve& found, std::int64_t after,
                                      double margin, double tolerance) const;

 private:
  std::vector<Curve> curves_;
};

}  // namespace corral::detail
