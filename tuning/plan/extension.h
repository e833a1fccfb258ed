#pragma once

#include <vector>

#include "tuning/plan/objective.h"

namespace corral::detail {

/// Makes the trials of the `count` best configs unfinished again, as `ResumeOptions::extend` asks.
/// Those that still meet the stop rules stay as they are. Throws InvalidInput, and changes nothing,
/// if that leaves none to carry on.
void extend_best(int count, const Objective& objective, const StopRules& stop,
                 std::vector<TrialRecord>& trials);

}  // namespace corral::detail
