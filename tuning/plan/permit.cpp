#include "tuning/plan/permit.h"

#include <algorithm>
#include <cmath>

#include "tuning/policy/built_in.h"

namespace corral::detail {
namespace {

/// Bounds the reports that one trial can put ahead of the others' in the driver's queue.
constexpr std::int64_t kMostCovered = 128;

/// The first iteration that may reach `step`, or `limit` if that comes sooner.
std::int64_t iteration_reaching(const Study& study, double step, std::int64_t limit) {
  constexpr double kRoundingError = 1e-6;
  if (std::isinf(step)) return limit;
  if (!study.unit.empty()) return 0;  // Any report may leap to any step.
  return static_cast<std::int64_t>(
      std::min(std::ceil(step - kRoundingError), static_cast<double>(limit)));
}

}  // namespace

Permit permit_for(const Study& study, const Policy& policy, const TrialRecord& trial) {
  const auto* built_in = dynamic_cast<const BuiltInPolicy*>(&policy);
  // `pack: auto` times reports as they arrive, and may want a save at any of them.
  if (built_in == nullptr || study.pack == Pack::automatic) return {};
  const StopRules& stop = study.stop;
  std::int64_t until = trial.iterations + 1 + kMostCovered;
  until = std::min(until, stop.iterations.value_or(until));
  until = iteration_reaching(study, stop.steps.value_or(HUGE_VAL), until);
  if (const std::int64_t every = study.checkpoint.every.value_or(0); every > 0)
    until = std::min(until, ((trial.iterations / every) + 1) * every);

  if (stop.target || stop.plateau || study.judge_by == JudgeBy::best) return {until, 0};
  const double judged = built_in->next_judged_step(trial.last ? trial.last->step : 0);
  return {until, iteration_reaching(study, judged, until)};
}

}  // namespace corral::detail
