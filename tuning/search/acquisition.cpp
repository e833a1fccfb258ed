#include "tuning/search/acquisition.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tuning/search/score_warp.h"

namespace corral::detail {
namespace {

/// Far from all trials, the model expects a score this many standard deviations below their mean.
/// Otherwise it spends many trials on the corners of the space (De Ath et al. 2020, "What do you
/// Mean? The Role of the Mean Function in Bayesian Optimisation").
constexpr double kPessimism = 1.5;

double log_expected_improvement(GaussianProcess::Prediction prediction, double to_beat) {
  const double z = (prediction.mean - to_beat) / prediction.deviation;
  const double log_density = (-z * z / 2) - (std::log(2 * std::numbers::pi) / 2);
  // Far below, the two terms cancel, and the first of their asymptotic series is exact enough.
  const double log_gain =
      z < -10 ? log_density - (2 * std::log(-z))
              : std::log((z * std::erfc(-z / std::numbers::sqrt2) / 2) + std::exp(log_density));
  return std::log(prediction.deviation) + log_gain;
}

/// The logarithm of the normal distribution function.
double log_chance_below(double z) {
  if (z > -20) return std::log(std::erfc(-z / std::numbers::sqrt2) / 2);
  return (-z * z / 2) - std::log(-z) - (std::log(2 * std::numbers::pi) / 2);
}

/// For each sample, from 0 for the shortest to 1 for a whole trial, on a log scale.
std::vector<double> lengths_of(std::span<const Sample* const> samples) {
  double least = HUGE_VAL;
  double most = 0;
  for (const Sample* sample : samples) {
    if (sample->step > 0) least = std::min(least, sample->step);
    most = std::max(most, sample->step);
  }
  std::vector<double> lengths;
  for (const Sample* sample : samples) {
    const bool is_shorter = sample->is_partial && sample->step < most && least < most;
    lengths.push_back(
        is_shorter ? std::log(std::max(sample->step, least) / least) / std::log(most / least) : 1);
  }
  return lengths;
}

GaussianProcess fit_scores(std::vector<bool> is_ordered, std::span<const Sample* const> samples,
                           std::size_t fitted, bool with_lengths) {
  std::vector<Inputs> points;
  std::vector<double> costs;
  for (const Sample* sample : samples) {
    points.push_back(sample->inputs);
    costs.push_back(sample->cost);
  }
  if (with_lengths) {
    is_ordered.push_back(true);
    for (std::size_t i = 0; const double length : lengths_of(samples))
      points[i++].push_back(length);
  }
  std::vector<double> scores = warped_scores(costs);
  for (double& score : scores) score += kPessimism;
  return {is_ordered, points, scores, fitted};
}

}  // namespace

Acquisition::Acquisition(const std::vector<bool>& is_ordered,
                         std::span<const Sample* const> samples, std::size_t fitted,
                         const std::vector<Inputs>& running)
    : has_lengths_(std::ranges::any_of(samples, &Sample::is_partial)),
      model_(fit_scores(is_ordered, samples, fitted, has_lengths_)) {
  model_.believe(at_full_length(running));
  for (std::size_t i = 0; i < samples[0]->violations.size(); ++i) {
    if (std::optional<Constraint> constraint = fit_constraint(is_ordered, samples, fitted, i))
      constraints_.emplace_back(*std::move(constraint)).model.believe(running);
  }
  std::vector<Inputs> feasible = running;
  for (const Constraint& constraint : constraints_) {
    std::erase_if(feasible, [&](const Inputs& inputs) {
      return constraint.model.means({inputs})[0] > constraint.bound;
    });
  }
  for (const Sample* sample : samples) {
    if (sample->total_violation == 0) feasible.push_back(sample->inputs);
  }
  // Under noise the best score is too high, so it is the best mean that must be beaten.
  if (!feasible.empty()) to_beat_ = std::ranges::max(model_.means(at_full_length(feasible)));
}

std::optional<Acquisition::Constraint> Acquisition::fit_constraint(
    const std::vector<bool>& is_ordered, std::span<const Sample* const> samples, std::size_t fitted,
    std::size_t constraint) {
  std::vector<Inputs> points;
  std::vector<double> violations;
  for (const Sample* sample : samples) {
    if (std::isnan(sample->violations[constraint])) continue;
    points.push_back(sample->inputs);
    violations.push_back(sample->violations[constraint]);
  }
  if (points.size() < 2) return std::nullopt;
  const double bound = warp_violations(violations);
  return Constraint{{is_ordered, points, violations, fitted}, bound};
}

std::vector<Inputs> Acquisition::at_full_length(std::vector<Inputs> points) const {
  if (has_lengths_) {
    for (Inputs& point : points) point.push_back(1);
  }
  return points;
}

std::vector<double> Acquisition::merits(const std::vector<Inputs>& points) const {
  std::vector<double> merits(points.size());
  if (to_beat_) {
    std::ranges::transform(
        model_.predict(at_full_length(points)), merits.begin(),
        [&](const auto& prediction) { return log_expected_improvement(prediction, *to_beat_); });
  }
  for (const Constraint& constraint : constraints_) {
    for (std::size_t i = 0; const auto& [mean, deviation] : constraint.model.predict(points))
      merits[i++] += log_chance_below((constraint.bound - mean) / deviation);
  }
  return merits;
}

}  // namespace corral::detail
