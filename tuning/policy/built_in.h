#pragma once

#include <cmath>

#include "corral/policy.h"

namespace corral::detail {

/// A policy that knows in advance where it will judge a trial, so that trials need not wait for it
/// anywhere else.
class BuiltInPolicy : public Policy {
 public:
  /// For a trial whose latest score was at `step`: `judge` only lets it go on, for every report
  /// before the step that this returns.
  virtual double next_judged_step(double step) const = 0;
};

inline double next_multiple(double interval, double step) {
  return (std::floor(step / interval) + 1) * interval;
}

}  // namespace corral::detail
