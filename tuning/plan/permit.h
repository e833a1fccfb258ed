#pragma once

#include <cstdint>

#include "corral/study.h"
#include "tuning/plan/trial_record.h"

namespace corral::detail {

/// The coming reports of a trial that can only be answered with "go on", whatever they hold, so
/// that its ranks need not wait at them. A stop by the user or by the clock cannot be foreseen.
/// Ranks therefore use a permit only for a moment, and then wait at their next report.
struct Permit {
  std::int64_t until = 0;         ///< The first iteration that is not covered.
  std::int64_t scored_until = 0;  ///< The same for reports that have the study's metric.

  bool covers(std::int64_t iteration, bool is_scored) const {
    return iteration < (is_scored ? scored_until : until);
  }
};

/// For a trial that has just been told to go on.
Permit permit_for(const Study& study, const Policy& policy, const TrialRecord& trial);

}  // namespace corral::detail
