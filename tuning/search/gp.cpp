#include "tuning/search/gp.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "tuning/search/score_warp.h"

namespace corral::detail {
namespace {

// Configs come from a Sobol sequence until this many trials exist, and this many have scores.
constexpr int kStartupTrials = 8;
constexpr std::size_t kLeastResults = 4;

// A longer study is thinned out, so that the cost of a config does not grow with it.
constexpr std::size_t kMostModelled = 256;
constexpr std::size_t kMostFitted = 96;
constexpr std::size_t kMostRunning = 128;

// The candidates: random ones, some near the best trials, and rounds near the best candidates.
constexpr int kRandomCandidates = 300;
constexpr int kNearCandidates = 300;
constexpr int kCandidatesInARound = 100;
constexpr std::size_t kLeaders = 4;
constexpr std::array kReachesFromTrials{0.05, 0.15, 0.4};
constexpr std::array kReachesOfRounds{0.2, 0.1, 0.05, 0.02, 0.01};

/// Far from all trials, the model expects a score this many standard deviations below their mean.
/// Otherwise it spends many trials on the corners of the space (De Ath et al. 2020, "What do you
/// Mean? The Role of the Mean Function in Bayesian Optimisation").
constexpr double kPessimism = 1.5;

// A hint is a normal distribution of this width, whose weight falls as 1 / the number of results.
constexpr double kHintWidth = 0.25;
constexpr double kHintWeight = 5;

double log_expected_improvement(GaussianProcess::Prediction prediction, double to_beat) {
  const double z = (prediction.mean - to_beat) / prediction.deviation;
  const double log_density = (-z * z / 2) - (std::log(2 * std::numbers::pi) / 2);
  // Far below, the two terms cancel, and the first of their asymptotic series is exact enough.
  const double log_gain =
      z < -10 ? log_density - (2 * std::log(-z))
              : std::log((z * std::erfc(-z / std::numbers::sqrt2) / 2) + std::exp(log_density));
  return std::log(prediction.deviation) + log_gain;
}

/// Moves `count` of the items to the front: the first half of that many, and others evenly spaced.
template <class T>
void bring_sample_forward(std::vector<T>& items, std::size_t count) {
  if (items.size() <= count) return;
  const std::size_t kept = count / 2;
  for (std::size_t i = kept; i < count; ++i)
    std::swap(items[i], items[kept + ((i - kept) * (items.size() - kept) / (count - kept))]);
}

}  // namespace

GpSearcher::GpSearcher(const Axes& axes, std::uint64_t seed, const std::vector<Config>& hints)
    : space_(axes), random_(Random(seed).branch("gp")), startup_searcher_(axes, seed) {
  for (const Config& hint : hints) hints_.push_back(space_.given_in(hint));
}

std::optional<Config> GpSearcher::ask(int trial) {
  const std::vector<const Known*> results = choose_results();
  if (trial < kStartupTrials || results.size() < kLeastResults || space_.is_ordered().empty())
    return start_up(trial);

  std::vector<Inputs> points;
  std::vector<double> costs;
  for (const Known* result : results) {
    points.push_back(result->inputs);
    costs.push_back(result->cost.value_or(HUGE_VAL));
  }
  std::vector<double> scores = warped_scores(costs);
  for (double& score : scores) score += kPessimism;
  GaussianProcess model(space_.is_ordered(), points, scores, kMostFitted);
  std::vector<Inputs> running;
  for (const auto& [number, known] : trials_) {
    if (!known.cost) running.push_back(known.inputs);
  }
  if (running.size() > kMostRunning) running.erase(running.begin(), running.end() - kMostRunning);
  model.believe(running);
  // Under noise the best score is too high, so it is the best mean that must be beaten.
  points.insert(points.end(), running.begin(), running.end());
  const double to_beat =
      std::ranges::max(model.predict(points), {}, &GaussianProcess::Prediction::mean).mean;

  Random random = random_.branch(trial);
  std::vector<Inputs> drawn;
  for (int i = 0; i < kRandomCandidates; ++i) drawn.push_back(space_.draw(random));
  for (int i = 0; i < kNearCandidates; ++i) {
    const double reach = kReachesFromTrials.at(i % kReachesFromTrials.size());
    drawn.push_back(space_.near(points[random.index(kLeaders)], reach, random));
  }
  std::vector<Candidate> leaders = best_of(std::move(drawn), model, to_beat);
  if (leaders.empty()) return start_up(trial);
  for (const double reach : kReachesOfRounds) {
    std::vector<Inputs> round;
    for (const Candidate& leader : leaders) round.push_back(leader.inputs);
    for (int i = 0; i < kCandidatesInARound; ++i)
      round.push_back(space_.near(leaders[i % leaders.size()].inputs, reach, random));
    leaders = best_of(std::move(round), model, to_beat);
  }
  return space_.config_at(leaders[0].inputs);
}

void GpSearcher::tell(const Observation& observation) {
  const std::optional<Inputs> inputs = space_.inputs_of(observation.config);
  if (const auto earlier = trials_.extract(observation.trial))
    results_ -= earlier.mapped().cost ? 1 : 0;
  if (!inputs) return;
  std::optional<double> cost;
  if (observation.state > TrialState::running)
    cost = observation.state == TrialState::failed ? HUGE_VAL : observation.cost;
  results_ += cost ? 1 : 0;
  trials_[observation.trial] = {*inputs, cost};
  tried_.insert(*inputs);
}

std::vector<const GpSearcher::Known*> GpSearcher::choose_results() const {
  std::vector<const Known*> results;
  for (const auto& [number, known] : trials_) {
    if (known.cost) results.push_back(&known);
  }
  std::ranges::stable_sort(results, {}, &Known::cost);
  bring_sample_forward(results, kMostModelled);
  results.resize(std::min(results.size(), kMostModelled));
  bring_sample_forward(results, kMostFitted);
  return results;
}

/// With hints, every other trial lies near one of them.
std::optional<Config> GpSearcher::start_up(int trial) {
  if (hints_.empty() || trial % 2 == 0 || trial >= kStartupTrials || space_.is_ordered().empty())
    return startup_searcher_.ask(trial);
  Random random = random_.branch(trial);
  const Inputs& hint = hints_[random.index(hints_.size())];
  Inputs inputs = space_.draw(random);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!std::isnan(hint[i])) inputs[i] = hint[i];
  }
  return space_.config_at(space_.near(inputs, kHintWidth, random));
}

/// The kLeaders untried points of the greatest merit, in order.
std::vector<GpSearcher::Candidate> GpSearcher::best_of(std::vector<Inputs> points,
                                                       const GaussianProcess& model,
                                                       double to_beat) const {
  std::ranges::sort(points);
  points.erase(std::ranges::unique(points).begin(), points.end());
  std::erase_if(points, [&](const Inputs& inputs) { return tried_.contains(inputs); });
  if (points.empty()) return {};
  const std::vector<GaussianProcess::Prediction> predictions = model.predict(points);
  std::vector<Candidate> candidates;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const double merit = log_expected_improvement(predictions[i], to_beat) +
                         (kHintWeight / static_cast<double>(results_) * log_prior(points[i]));
    candidates.push_back({merit, std::move(points[i])});
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::merit);
  candidates.resize(std::min(candidates.size(), kLeaders));
  return candidates;
}

/// That of the nearest hint, up to a constant.
double GpSearcher::log_prior(const Inputs& inputs) const {
  double best = hints_.empty() ? 0 : -HUGE_VAL;
  for (const Inputs& hint : hints_) {
    double sum = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (std::isnan(hint[i]) || hint[i] == inputs[i]) continue;
      sum -= space_.is_ordered()[i] ? std::pow((inputs[i] - hint[i]) / kHintWidth, 2) / 2 : 1;
    }
    best = std::max(best, sum);
  }
  return best;
}

}  // namespace corral::detail
