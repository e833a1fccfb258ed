#pragma once

#include <string>
#include <utility>

#include "corral/run.h"
#include "scheduler/placement/allocator.h"
#include "tuning/plan/from_study.h"

namespace corral::detail {

inline constexpr int kMaxTrials = 1'000'000;

/// The one check of a study's values, whether it came from a file or from code. Throws InvalidKey.
void validate(const Study& study);

/// Throws Infeasible unless every trial that the study could make would fit on an idle node.
void check_fit(const Study& study, const Nodes& nodes);

/// The same for a trial that an earlier run made.
void check_fit(const Study& study, const Nodes& nodes, const TrialRecord& trial);

/// Throws InvalidKey unless the command can be run, or the program, which it starts for a moment,
/// has the trainable. `simulated` is about the node that the trials are to run on.
void check_trial_code(const Study& study, const Cluster& cluster, bool simulated);

}  // namespace corral::detail
