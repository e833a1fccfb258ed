#include "tuning/plan/ranking.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>

namespace corral::detail {
namespace {

/// The mean of each metric that all of them have.
Metrics mean_of(const std::vector<Metrics>& all) {
  Metrics means = all.at(0);
  for (std::size_t i = 1; i < all.size(); ++i) {
    std::erase_if(means, [&](const auto& entry) { return !all[i].contains(entry.first); });
    for (auto& [name, sum] : means) sum += all[i].at(name);
  }
  for (auto& [name, sum] : means) sum /= static_cast<double>(all.size());
  return means;
}

/// Nothing if none of the config's trials has a score that counts.
std::optional<Standing> standing_of(const Objective& objective,
                                    std::span<const TrialRecord> repeats) {
  std::vector<std::pair<double, int>> scored;
  std::vector<Metrics> values;
  for (const TrialRecord& trial : repeats) {
    const double cost = objective.score(trial).cost;
    if (trial.state == TrialState::failed || !std::isfinite(cost)) continue;
    scored.emplace_back(cost, trial.id);
    values.push_back(objective.values(trial));
  }
  if (scored.empty()) return std::nullopt;
  const auto count = static_cast<double>(scored.size());
  const auto [least, leader] = std::ranges::min(scored);
  // Summing the differences leaves the mean of equal scores exact.
  double mean = least;
  for (const auto& [cost, id] : scored) mean += (cost - least) / count;

  Standing standing{
      .trial = leader, .value = cost_of(mean, objective.mode), .values = mean_of(values)};
  standing.feasible = objective.is_feasible(standing.values);
  if (objective.repeats == 1) return standing;
  double deviation = 0;
  for (const auto& [cost, id] : scored) {
    standing.repeats.push_back(id);
    deviation = std::hypot(deviation, cost - mean);
  }
  if (scored.size() > 1) standing.spread = deviation / std::sqrt(count - 1);
  return standing;
}

/// A mean over the seeds that happened to survive would flatter a config that often diverges.
bool lacks_a_repeat(const Objective& objective, const Standing& standing) {
  return objective.repeats > 1 && std::ssize(standing.repeats) < objective.repeats;
}

/// How the searcher sees one trial's state.
TrialState state_for_searcher(const TrialRecord& trial) {
  const TrialState unfinished = trial.held ? TrialState::paused : TrialState::pending;
  return trial.closing_as.value_or(trial.finished() ? trial.state : unfinished);
}

}  // namespace

std::vector<Standing> ranking_of(const Objective& objective, std::span<const TrialRecord> trials,
                                 std::size_t most) {
  std::vector<Standing> ranking;
  for (int first = 0; first < std::ssize(trials); first += objective.repeats) {
    if (auto standing = standing_of(objective, repeats_of(objective, trials, first)))
      ranking.push_back(*std::move(standing));
  }
  const auto place = [&](const Standing& standing) {
    return std::tuple(!standing.feasible, lacks_a_repeat(objective, standing),
                      cost_of(standing.value, objective.mode),
                      objective.secondary_costs(standing.values), standing.trial);
  };
  const auto end = ranking.begin() + static_cast<std::ptrdiff_t>(std::min(most, ranking.size()));
  std::ranges::partial_sort(ranking, end, {}, place);
  ranking.erase(end, ranking.end());
  return ranking;
}

std::vector<int> front_of(const Objective& objective, std::span<const Standing> ranking) {
  if (objective.secondary.empty()) return {};
  std::vector<int> front;
  std::vector<std::vector<double>> costs_of_front;
  for (const Standing& standing : ranking) {
    if (!standing.feasible ||
        lacks_a_repeat(objective, standing) != lacks_a_repeat(objective, ranking[0]))
      break;
    std::vector<double> costs = objective.secondary_costs(standing.values);
    costs.push_back(cost_of(standing.value, objective.mode));
    // The ranking is in the order of the objectives, so only an earlier config can dominate it.
    const auto dominates = [&](const std::vector<double>& other) {
      return other != costs && std::ranges::equal(other, costs, std::less_equal());
    };
    if (std::ranges::count(costs, HUGE_VAL) > 0 || std::ranges::any_of(costs_of_front, dominates))
      continue;
    front.push_back(standing.trial);
    costs_of_front.push_back(std::move(costs));
  }
  return front;
}

Observation observation_of(const Objective& objective, std::span<const TrialRecord> trials,
                           int trial) {
  Observation seen{trial / objective.repeats, trials[trial].config, TrialState::completed,
                   /*cost=*/0, /*step=*/HUGE_VAL};
  std::vector<Metrics> metrics;
  std::vector<Metrics> values;
  for (const TrialRecord& repeat : repeats_of(objective, trials, trial)) {
    // The config has finished once all its trials have, and then as the worst of them did.
    const TrialState state = state_for_searcher(repeat);
    const bool have_finished = std::min(state, seen.state) >= TrialState::completed;
    seen.state = have_finished ? std::max(state, seen.state) : std::min(state, seen.state);
    seen.cost += objective.score(repeat).cost / objective.repeats;
    seen.step = std::min(seen.step, repeat.step);
    metrics.push_back(repeat.metrics);
    values.push_back(objective.values(repeat));
  }
  seen.metrics = mean_of(metrics);
  const Metrics means = mean_of(values);
  seen.secondary_costs = objective.secondary_costs(means);
  seen.violations = objective.violations(means);
  return seen;
}

Observation progress_of(const Objective& objective, std::span<const TrialRecord> trials,
                        int trial) {
  Observation seen = observation_of(objective, trials, trial);
  if (seen.state == TrialState::pending && std::isfinite(seen.cost))
    seen.state = TrialState::running;
  return seen;
}

}  // namespace corral::detail
