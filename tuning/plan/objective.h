#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tuning/plan/trial_record.h"

namespace corral::detail {

/// What a study optimises, and how it scores one trial.
struct Objective {
  std::string metric;
  Mode mode = Mode::min;
  JudgeBy judge_by = JudgeBy::last;
  std::string unit;  ///< The reported value that counts as steps. Empty for iterations.
  std::vector<SecondaryObjective> secondary{};
  std::map<std::string, Bounds> constraints{};
  int mean_of_last = 1;
  int repeats = 1;  ///< Config N has the trials from N times this on.

  /// As `cost_of`. A missing metric ranks last too.
  double cost(const Metrics& metrics) const;

  /// Nothing if the report lacks the unit.
  std::optional<double> step(std::int64_t iteration, const Metrics& metrics) const;

  /// The report that the trial is judged by. With `mean_of_last`, its cost is that of the mean.
  Score score(const TrainingState& trial) const;

  /// The names of the secondary objectives, and then of the other constrained metrics.
  std::vector<std::string> other_metrics() const;

  /// Keeps in `trial.recent` what `score` and `values` will need of a report.
  void remember(TrainingState& trial, const Metrics& metrics) const;

  /// The latest value of each of `other_metrics` that the trial has reported, or with
  /// `mean_of_last` the mean of its latest. They need not have come in the same report.
  Metrics latest_values(const TrainingState& trial) const;

  /// The values that go with `score`. One that came only after the best report is the latest.
  Metrics values(const TrainingState& trial) const;

  /// Both are as in Observation.
  std::vector<double> secondary_costs(const Metrics& values) const;
  std::vector<double> violations(const Metrics& values) const;

  /// A constrained metric that is missing or not finite does not meet its constraint.
  bool is_feasible(const Metrics& values) const;
};

/// The records as a policy sees them. Both arguments must outlive the result.
std::shared_ptr<const TrialSource> policy_view_of(const std::vector<TrialRecord>& trials,
                                                  const Objective& objective);

}  // namespace corral::detail
