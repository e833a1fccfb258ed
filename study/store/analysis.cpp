#include "study/store/analysis.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "runtime/text.h"

namespace corral {
namespace detail {
namespace {

/// Nothing if the trial has no result for the metric. NaN is a result: the trial diverged.
std::optional<double> cost_in(const TrialResult& trial, const Objective& objective,
                              const std::string& metric) {
  if (trial.state <= TrialState::running || trial.state == TrialState::failed) return std::nullopt;
  if (metric == objective.metric) {
    if (!trial.score && !trial.metrics.contains(metric)) return std::nullopt;
    return cost_of(trial.score.value_or(NAN), objective.mode);
  }
  const auto value = trial.values.find(metric);
  if (value == trial.values.end()) return std::nullopt;
  const auto secondary =
      std::ranges::find(objective.secondary, metric, &SecondaryObjective::metric);
  return cost_of(value->second,
                 secondary == objective.secondary.end() ? Mode::min : secondary->mode);
}

}  // namespace

Importance importance_in(const History& history, const std::string& metric) {
  const Objective& objective = history.objective();
  std::vector<std::string> known = objective.other_metrics();
  known.insert(known.begin(), objective.metric);
  if (!metric.empty() && std::ranges::count(known, metric) == 0) {
    throw InvalidInput(fmt::format("'{}' is not among the study's objectives and constraints; {}",
                                   metric, suggest(metric, known)));
  }
  if (!history.exploits().empty()) {
    return {.why_unknown =
                "the trials' configs changed as they trained, so no score belongs to one "
                "config; 'corral best' shows the winner's schedule"};
  }
  const std::vector<TrialResult>& trials = history.result().trials;
  std::vector<ScoredConfig> results;
  for (std::size_t first = 0; first < trials.size(); first += objective.repeats) {
    double sum = 0;
    int count = 0;
    for (const TrialResult& trial : std::span(trials).subspan(first, objective.repeats)) {
      const auto cost = cost_in(trial, objective, metric.empty() ? objective.metric : metric);
      sum += cost.value_or(0);
      count += cost ? 1 : 0;
    }
    if (count > 0) results.push_back({trials[first].config, sum / count});
  }
  return importance_of(history.space(), std::move(results));
}

std::vector<std::string> notes_on_edges(const History& history) {
  const std::optional<BestTrial>& best = history.result().best;
  if (!best) return {};
  std::vector<std::string> notes;
  for (const Edge& edge : edges_of(history.space(), best->config)) {
    notes.push_back(
        fmt::format("The best {}, {}, is at the {} edge of its range. A {} one may do better.",
                    edge.parameter, edge.value.to_string(), edge.is_upper ? "upper" : "lower",
                    edge.is_upper ? "larger" : "smaller"));
  }
  return notes;
}

}  // namespace detail

std::map<std::string, double> read_importance(const std::filesystem::path& folder,
                                              const std::string& metric) {
  detail::Importance importance = detail::importance_in(detail::History(folder), metric);
  if (importance.shares.empty()) throw Error(importance.why_unknown);
  return std::move(importance.shares);
}

}  // namespace corral
