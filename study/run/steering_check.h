#pragma once

#include "corral/run.h"
#include "tuning/plan/plan.h"

namespace corral::detail {

/// What the user's request makes of the running study. Throws InvalidInput or Infeasible if it
/// cannot be carried out whole.
Steering steering_for(const SteerOptions& request, const Plan& plan, const Cluster& cluster);

}  // namespace corral::detail
