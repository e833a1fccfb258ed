#include "tuning/plan/trial_record.h"

#include <array>
#include <cmath>
#include <ranges>

namespace corral {

std::string_view to_string(TrialState state) {
  constexpr std::array kNames{"pending", "running", "paused", "completed", "stopped", "failed"};
  return kNames.at(static_cast<std::size_t>(state));
}

namespace detail {
namespace {

class RecordsView final : public TrialSource {
 public:
  RecordsView(const std::vector<TrialRecord>& trials, const Objective& objective)
      : trials_(trials), objective_(objective) {}

  int size() const override { return static_cast<int>(trials_.size()); }

  View view(int id) const override {
    const TrialRecord& trial = trials_[id];
    const bool finished = trial.finished() || trial.closing_as;
    return {&trial.config, &trial.metrics, trial.step, finished, trial.held, trial.exploit};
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

}  // namespace

std::shared_ptr<const TrialSource> policy_view_of(const std::vector<TrialRecord>& trials,
                                                  const Objective& objective) {
  return std::make_shared<RecordsView>(trials, objective);
}

const CheckpointRecord* TrialRecord::current_checkpoint() const {
  if (checkpoints.empty()) return nullptr;
  const TrainingState& saved = checkpoints.back().state;
  return saved.exploit == exploit && saved.iterations == iterations ? &checkpoints.back() : nullptr;
}

const CheckpointRecord* TrialRecord::checkpoint_of(const Score& report) const {
  for (const CheckpointRecord& record : checkpoints | std::views::reverse) {
    const CheckpointId& saved = record.checkpoint;
    if (saved.trial == id && saved.exploit == report.exploit && saved.iteration == report.iteration)
      return &record;
  }
  return nullptr;
}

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
  return trial.last.value_or(Score{.cost = HUGE_VAL});
}

const TrialRecord* Objective::best(std::span<const TrialRecord> trials) const {
  const TrialRecord* leader = nullptr;
  double least = HUGE_VAL;
  for (const TrialRecord& trial : trials) {
    if (trial.state == TrialState::failed || score(trial).cost >= least) continue;
    leader = &trial;
    least = score(trial).cost;
  }
  return leader;
}

}  // namespace detail
}  // namespace corral
