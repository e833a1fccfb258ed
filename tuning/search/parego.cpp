#include "tuning/search/parego.h"

#include <algorithm>
#include <cmath>

namespace corral::detail {
namespace {

/// The sum of the weighted costs breaks ties between equal Chebyshev distances.
constexpr double kShareOfTheSum = 0.05;

/// Makes the best cost 0 and the median 1, so that neither units nor a diverged trial matter. One
/// that is missing becomes as bad as the worst.
void normalize(std::vector<double>& costs) {
  std::vector<double> finite = costs;
  std::erase(finite, HUGE_VAL);
  std::ranges::sort(finite);
  finite.erase(std::ranges::unique(finite).begin(), finite.end());
  for (double& cost : costs) {
    cost = finite.size() < 2 ? 0
                             : (std::min(cost, finite.back()) - finite.front()) /
                                   (finite[finite.size() / 2] - finite.front());
  }
}

}  // namespace

std::optional<Config> ParEgo::ask(int trial) {
  if (results_.empty()) return searcher_->ask(trial);
  Random random = random_.branch(trial);
  std::vector<double> distances(results_.size());
  std::vector<double> sums(results_.size());
  for (std::size_t i = 0; i <= results_.begin()->second.secondary_costs.size(); ++i) {
    std::vector<double> costs;
    for (const auto& [number, result] : results_)
      costs.push_back(i == 0 ? result.cost : result.secondary_costs[i - 1]);
    normalize(costs);
    // Exponential draws are uniform on the simplex, but for a scale that does not matter.
    const double weight = -std::log1p(-random.unit());
    for (std::size_t j = 0; j < costs.size(); ++j) {
      distances[j] = std::max(distances[j], weight * costs[j]);
      sums[j] += weight * costs[j];
    }
  }
  for (std::size_t j = 0; const auto& [number, result] : results_) {
    Observation weighted = result;
    weighted.cost = distances[j] + (kShareOfTheSum * sums[j]);
    searcher_->tell(weighted);
    ++j;
  }
  return searcher_->ask(trial);
}

void ParEgo::tell(const Observation& observation) {
  searcher_->tell(observation);
  results_.erase(observation.trial);
  if (!observation.secondary_costs.empty() && observation.state != TrialState::pending &&
      std::isfinite(observation.cost))
    results_.emplace(observation.trial, observation);
}

}  // namespace corral::detail
