#pragma once

#include <cmath>

#include "corral/searcher.h"

namespace corral::detail {

/// The value, negated if need be so that less is better. One that is NaN or infinite gives
/// +infinity, and so ranks last everywhere.
inline double cost_of(double value, Mode mode) {
  if (!std::isfinite(value)) return HUGE_VAL;
  return mode == Mode::min ? value : -value;
}

/// By how much in all a trial is known to miss its constraints.
inline double total_violation(const Observation& observation) {
  double total = 0;
  for (const double violation : observation.violations) total += violation > 0 ? violation : 0;
  return total;
}

}  // namespace corral::detail
