#include "tuning/search/importance.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "runtime/text.h"
#include "tuning/search/acquisition.h"
#include "tuning/search/gp_space.h"
#include "tuning/search/score_warp.h"

namespace corral::detail {
namespace {

constexpr std::size_t kLeastResultsToTell = 10;
constexpr std::size_t kLeastResultsOfAParameter = 3;
constexpr std::size_t kMostAnalysed = 512;
constexpr std::size_t kMostAnalysedToFit = 256;
constexpr int kDraws = 1024;

/// The model must explain this share of the variance of scores that it has not seen.
constexpr double kLeastExplained = 0.4;

constexpr double kEdgeWidth = 0.05;

/// For each coordinate, the mean squared change of the model when it alone is drawn again.
std::vector<double> total_effects(const GpSpace& space, const GaussianProcess& model) {
  Random random(0);
  std::vector<Inputs> draws(kDraws, Inputs(space.is_ordered().size()));
  // They are snapped only when used, so that a choice can bring its conditional parameters along.
  for (Inputs& draw : draws) std::ranges::generate(draw, [&] { return random.unit(); });
  const auto means_at = [&](std::vector<Inputs> points) {
    for (Inputs& point : points) point = space.snapped(point);
    return model.means(points);
  };
  const std::vector<double> before = means_at(draws);
  std::vector<double> effects(space.is_ordered().size());
  for (std::size_t coordinate = 0; coordinate < effects.size(); ++coordinate) {
    std::vector<Inputs> moved = draws;
    for (Inputs& point : moved) point[coordinate] = random.unit();
    for (std::size_t i = 0; const double after : means_at(std::move(moved)))
      effects[coordinate] += std::pow(after - before[i++], 2) / kDraws;
  }
  return effects;
}

}  // namespace

Importance importance_of(const Space& space, std::vector<ScoredConfig> results) {
  const GpSpace coordinates{Axes(space)};
  const std::size_t parameters = coordinates.is_ordered().size();
  if (parameters == 0) return {.why_unknown = "no parameter varies"};
  std::ranges::stable_sort(results, {}, &ScoredConfig::cost);
  bring_sample_forward(results, kMostAnalysed);
  results.resize(std::min(results.size(), kMostAnalysed));
  bring_sample_forward(results, kMostAnalysedToFit);
  std::vector<Inputs> points;
  std::vector<double> costs;
  for (const ScoredConfig& result : results) {
    std::optional<Inputs> inputs = coordinates.inputs_of(result.config);
    if (!inputs) continue;
    points.push_back(*std::move(inputs));
    costs.push_back(result.cost);
  }

  const std::size_t needed = std::max(kLeastResultsToTell, kLeastResultsOfAParameter * parameters);
  if (points.size() < needed) {
    return {.why_unknown =
                fmt::format("there are too few trials to tell: {} of the {} configs that {} would "
                            "need have a score",
                            points.size(), needed,
                            count_of(static_cast<std::int64_t>(parameters), "parameter"))};
  }
  if (std::ranges::count(costs, costs[0]) == std::ssize(costs))
    return {.why_unknown = "all trials have the same score"};
  const GaussianProcess model(coordinates.is_ordered(), points, smooth_scores(costs),
                              kMostAnalysedToFit);
  if (model.leave_one_out_error() > 1 - kLeastExplained) {
    return {
        .why_unknown = fmt::format(
            "there are too few trials to tell: in these {} configs, the parameters' effect cannot "
            "be told from noise",
            points.size())};
  }

  const std::vector<double> effects = total_effects(coordinates, model);
  double total = 0;
  for (const double effect : effects) total += effect;
  Importance importance;
  for (std::size_t i = 0; i < parameters; ++i)
    importance.shares[coordinates.name_of(i)] = effects[i] / total;
  return importance;
}

std::vector<Edge> edges_of(const Space& space, const Config& config) {
  const GpSpace coordinates{Axes(space)};
  const Inputs inputs = coordinates.given_in(config);
  std::vector<Edge> edges;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Domain& domain = coordinates.domain_of(i);
    if (!coordinates.is_ordered()[i] || std::isnan(inputs[i]) || count_values(domain) == 2)
      continue;
    const std::string& name = coordinates.name_of(i);
    const auto value = config.get<Value>(name);
    const bool is_upper = inputs[i] > 0.5;
    if (std::abs(inputs[i] - 0.5) >= 0.5 - kEdgeWidth ||
        same_value(value, value_at(domain, is_upper ? 1 : 0)))
      edges.push_back({name, value, is_upper});
  }
  return edges;
}

}  // namespace corral::detail
