#include "tuning/plan/stop_rules.h"

#include <cmath>

#include "runtime/error.h"

namespace corral::detail {

void validate(const StopRules& rules) {
  const auto is_positive = [](double number) { return std::isfinite(number) && number > 0; };
  if (rules.iterations.value_or(1) < 1) throw InvalidKey("stop.iterations", "must be 1 or more");
  if (!is_positive(rules.steps.value_or(1))) throw InvalidKey("stop.steps", "must be above 0");
  if (!is_positive(rules.time.value_or(Seconds(1)).count()))
    throw InvalidKey("stop.time", "must be above 0");
  if (!std::isfinite(rules.target.value_or(0)))
    throw InvalidKey("stop.target", "must be a finite number");
  const Plateau plateau = rules.plateau.value_or(Plateau());
  if (!is_positive(plateau.patience) || !is_positive(plateau.min_delta + 1) ||
      plateau.min_delta < 0)
    throw InvalidKey("stop.plateau", "patience must be above 0, and min_delta 0 or more");
}

void advance(TrainingState& trial, const Metrics& metrics, const Objective& objective,
             const StopRules& rules) {
  ++trial.iterations;
  trial.metrics = metrics;
  trial.step = objective.step(trial.iterations, metrics).value_or(trial.step);
  const Score mark{trial.exploit, trial.iterations, trial.step, objective.cost(metrics)};
  objective.remember(trial, metrics);
  if (!metrics.contains(objective.metric)) return;
  trial.last = mark;
  if (mark.cost < (trial.peak ? trial.peak->cost : HUGE_VAL)) {
    trial.peak = mark;
    trial.peak->values = objective.latest_values(trial);
  }
  if (!trial.gain || mark.cost < trial.gain->cost - rules.plateau.value_or(Plateau()).min_delta)
    trial.gain = mark;
}

bool is_met(const StopRules& rules, const Objective& objective, const TrialRecord& trial) {
  return (rules.iterations && trial.iterations >= *rules.iterations) ||
         (rules.steps && trial.step >= *rules.steps) ||
         (rules.time && trial.run_time >= *rules.time) ||
         (rules.target &&
          objective.cost(trial.metrics) <= cost_of(*rules.target, objective.mode)) ||
         (rules.plateau && trial.gain && trial.last &&
          trial.last->step - trial.gain->step >= rules.plateau->patience);
}

}  // namespace corral::detail
