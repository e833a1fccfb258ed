#include "tuning/plan/objective.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace corral::detail {
namespace {

class RecordsView final : public TrialSource {
 public:
  RecordsView(const std::vector<TrialRecord>& trials, const Objective& objective)
      : trials_(trials), objective_(objective) {}

  int size() const override { return static_cast<int>(trials_.size()); }

  View view(int id) const override {
    const TrialRecord& trial = trials_[id];
    const bool finished = trial.finished() || trial.closing_as;
    const bool completed = trial.closing_as.value_or(trial.state) == TrialState::completed;
    return {&trial.config, &trial.metrics, trial.step, finished,
            trial.held,    trial.exploit,  completed};
  }

  std::optional<double> saved_cost(int id) const override {
    const std::vector<CheckpointRecord>& checkpoints = trials_[id].checkpoints;
    // If a fresh clone could be a donor, two trials could hand one lucky old checkpoint back and
    // forth for ever.
    if (view(id).finished || checkpoints.empty() || checkpoints.back().inherited())
      return std::nullopt;
    // The checkpoint's own report may lack the metric.
    return checkpoints.back()
        .state.last.value_or(Score{.cost = objective_.cost(checkpoints.back().state.metrics)})
        .cost;
  }

 private:
  const std::vector<TrialRecord>& trials_;
  const Objective& objective_;
};

double value_in(const Metrics& metrics, const std::string& name) {
  const auto found = metrics.find(name);
  return found == metrics.end() ? NAN : found->second;
}

std::optional<double> recent_mean(const TrainingState& trial, const std::string& name) {
  double sum = 0;
  int count = 0;
  for (const Metrics& earlier : trial.recent) {
    const auto found = earlier.find(name);
    if (found == earlier.end()) break;
    sum += found->second;
    ++count;
  }
  return count == 0 ? std::nullopt : std::optional(sum / count);
}

}  // namespace

double Objective::cost(const Metrics& metrics) const {
  const auto found = metrics.find(metric);
  return found == metrics.end() ? HUGE_VAL : cost_of(found->second, mode);
}

std::optional<double> Objective::step(std::int64_t iteration, const Metrics& metrics) const {
  if (unit.empty()) return static_cast<double>(iteration);
  const auto found = metrics.find(unit);
  if (found == metrics.end() || !std::isfinite(found->second)) return std::nullopt;
  return found->second;
}

Score Objective::score(const TrainingState& trial) const {
  if (judge_by == JudgeBy::best && trial.peak) return *trial.peak;
  Score score = trial.last.value_or(Score{.cost = HUGE_VAL});
  if (const auto mean = recent_mean(trial, metric); mean && mean_of_last > 1)
    score.cost = cost_of(*mean, mode);
  return score;
}

std::vector<std::string> Objective::other_metrics() const {
  std::vector<std::string> names;
  for (const SecondaryObjective& objective : secondary) names.push_back(objective.metric);
  for (const auto& [name, bounds] : constraints) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

void Objective::remember(TrainingState& trial, const Metrics& metrics) const {
  std::vector<std::string> names = other_metrics();
  if (mean_of_last > 1 && !constraints.contains(metric)) names.push_back(metric);
  for (const std::string& name : names) {
    const auto found = metrics.find(name);
    if (found == metrics.end()) continue;
    double value = found->second;
    for (int age = 0; age < mean_of_last; ++age) {
      if (age == std::ssize(trial.recent)) trial.recent.emplace_back();
      const auto [entry, is_new] = trial.recent[age].try_emplace(name, value);
      if (is_new) break;
      std::swap(entry->second, value);
    }
  }
}

Metrics Objective::latest_values(const TrainingState& trial) const {
  Metrics values;
  for (const std::string& name : other_metrics()) {
    if (const std::optional<double> mean = recent_mean(trial, name)) {
      values[name] = *mean;
    } else if (const auto found = trial.metrics.find(name); found != trial.metrics.end()) {
      values.insert(*found);  // A resume has added the constraint.
    }
  }
  return values;
}

Metrics Objective::values(const TrainingState& trial) const {
  Metrics values = latest_values(trial);
  if (judge_by != JudgeBy::best || !trial.peak) return values;
  for (const std::string& name : other_metrics()) {
    if (const auto then = trial.peak->values.find(name); then != trial.peak->values.end())
      values[name] = then->second;
  }
  return values;
}

std::vector<double> Objective::secondary_costs(const Metrics& values) const {
  std::vector<double> costs;
  for (const SecondaryObjective& objective : secondary)
    costs.push_back(cost_of(value_in(values, objective.metric), objective.mode));
  return costs;
}

std::vector<double> Objective::violations(const Metrics& values) const {
  std::vector<double> violations;
  for (const auto& [name, bounds] : constraints) {
    const double value = value_in(values, name);
    const bool is_broken = values.contains(name) && !std::isfinite(value);
    if (bounds.min) violations.push_back(is_broken ? HUGE_VAL : *bounds.min - value);
    if (bounds.max) violations.push_back(is_broken ? HUGE_VAL : value - *bounds.max);
  }
  return violations;
}

bool Objective::is_feasible(const Metrics& values) const {
  return std::ranges::all_of(violations(values), [](double violation) { return violation <= 0; });
}

std::shared_ptr<const TrialSource> policy_view_of(const std::vector<TrialRecord>& trials,
                                                  const Objective& objective) {
  return std::make_shared<RecordsView>(trials, objective);
}

}  // namespace corral::detail
