#include "corral/scheduler/trial_record.h"

#include <array>
#include <cmath>
#include <ranges>

namespace corral {

std::string_view to_string(TrialState state) {
  constexpr std::array kNames{"pending", "running", "paused", "completed", "stopped", "failed"};
  return kNames.at(static_cast<std::size_t>(state));
}

namespace detail {

const SavePoint* TrialRecord::current_save() const {
  if (saves.empty()) return nullptr;
  const Standing& saved = saves.back().standing;
  return saved.origin == origin && saved.iterations == iterations ? &saves.back() : nullptr;
}

const SavePoint* TrialRecord::save_of(const Mark& report) const {
  for (const SavePoint& save : saves | std::views::reverse) {
    const CheckpointId& saved = save.checkpoint;
    if (saved.trial == id && saved.origin == report.origin && saved.iteration == report.iteration)
      return &save;
  }
  return nullptr;
}

double cost_of(double value, Mode mode) {
  if (!std::isfinite(value)) return HUGE_VAL;
  return mode == Mode::min ? value : -value;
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

Mark Objective::score(const Standing& trial) const {
  if (judge_by == JudgeBy::best && trial.peak) return *trial.peak;
  return trial.last.value_or(Mark{.cost = HUGE_VAL});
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
