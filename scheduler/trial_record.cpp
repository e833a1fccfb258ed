#include "corral/scheduler/trial_record.h"

#include <array>
#include <cmath>
#include <limits>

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

double Objective::cost(const Metrics& metrics) const {
  const auto found = metrics.find(metric);
  if (found == metrics.end() || !std::isfinite(found->second))
    return std::numeric_limits<double>::infinity();
  return mode == Mode::min ? found->second : -found->second;
}

const TrialRecord* Objective::best(std::span<const TrialRecord> trials) const {
  const TrialRecord* leader = nullptr;
  double least = std::numeric_limits<double>::infinity();
  for (const TrialRecord& trial : trials) {
    if (trial.state == TrialState::failed || cost(trial.metrics) >= least) continue;
    leader = &trial;
    least = cost(trial.metrics);
  }
  return leader;
}

}  // namespace detail
}  // namespace corral
