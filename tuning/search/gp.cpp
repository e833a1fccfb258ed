#include "tuning/search/gp.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "tuning/search/cost.h"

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

// A hint is a normal distribution of this width, whose weight falls as 1 / the number of results.
constexpr double kHintWidth = 0.25;
constexpr double kHintWeight = 5;

}  // namespace

GpSearcher::GpSearcher(const Axes& axes, std::uint64_t seed, const std::vector<Config>& hints)
    : space_(axes), random_(Random(seed).branch("gp")), startup_searcher_(axes, seed) {
  for (const Config& hint : hints) hints_.push_back(space_.given_in(hint));
}

std::optional<Config> GpSearcher::ask(int trial) {
  const std::vector<const Sample*> results = choose_results();
  if (trial < kStartupTrials || results.size() < kLeastResults || space_.is_ordered().empty())
    return start_up(trial);

  std::vector<Inputs> running;
  for (const auto& [number, inputs] : running_) running.push_back(inputs);
  if (running.size() > kMostRunning) running.erase(running.begin(), running.end() - kMostRunning);
  const Acquisition acquisition(space_.is_ordered(), results, kMostFitted, running);

  Random random = random_.branch(trial);
  std::vector<Inputs> drawn;
  for (int i = 0; i < kRandomCandidates; ++i) drawn.push_back(space_.draw(random));
  for (int i = 0; i < kNearCandidates; ++i) {
    const double reach = kReachesFromTrials.at(i % kReachesFromTrials.size());
    drawn.push_back(space_.near(results[random.index(kLeaders)]->inputs, reach, random));
  }
  std::vector<Candidate> leaders = best_of(std::move(drawn), acquisition);
  if (leaders.empty()) return start_up(trial);
  for (const double reach : kReachesOfRounds) {
    std::vector<Inputs> round;
    for (const Candidate& leader : leaders) round.push_back(leader.inputs);
    for (int i = 0; i < kCandidatesInARound; ++i)
      round.push_back(space_.near(leaders[i % leaders.size()].inputs, reach, random));
    leaders = best_of(std::move(round), acquisition);
  }
  return space_.config_at(leaders[0].inputs);
}

void GpSearcher::tell(const Observation& observation) {
  const std::optional<Inputs> inputs = space_.inputs_of(observation.config);
  results_.erase(observation.trial);
  running_.erase(observation.trial);
  if (!inputs) return;
  tried_.insert(*inputs);
  if (observation.state == TrialState::pending) {
    running_[observation.trial] = *inputs;
    return;
  }
  results_[observation.trial] = {
      *inputs,
      observation.state == TrialState::failed ? HUGE_VAL : observation.cost,
      observation.violations,
      total_violation(observation),
      observation.step,
      observation.state != TrialState::completed && observation.state != TrialState::failed &&
          std::isfinite(observation.cost)};
}

std::vector<const Sample*> GpSearcher::choose_results() const {
  std::vector<const Sample*> results;
  for (const auto& [number, result] : results_) results.push_back(&result);
  std::ranges::stable_sort(results, {}, [](const Sample* result) {
    return std::tuple(std::isinf(result->cost), result->total_violation, result->cost);
  });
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
                                                       const Acquisition& acquisition) const {
  std::ranges::sort(points);
  points.erase(std::ranges::unique(points).begin(), points.end());
  std::erase_if(points, [&](const Inputs& inputs) { return tried_.contains(inputs); });
  if (points.empty()) return {};
  const std::vector<double> merits = acquisition.merits(points);
  std::vector<Candidate> candidates;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const double merit =
        merits[i] + (kHintWeight / static_cast<double>(results_.size()) * log_prior(points[i]));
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
