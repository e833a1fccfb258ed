#include "tuning/search/score_warp.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace corral::detail {
namespace {

/// The inverse of the normal distribution function, for a chance of a half or less. Newton's method
/// converges from 0, since the function is convex below that.
double normal_quantile(double chance) {
  double z = 0;
  for (int step = 0; step < 32; ++step) {
    const double density = std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    z -= ((std::erfc(-z / std::numbers::sqrt2) / 2) - chance) / density;
  }
  return z;
}

/// Lays the scores below the median out as the lower half of a normal distribution, as wide as the
/// upper half.
void rank_the_worse_half(std::vector<double>& scores) {
  std::vector<double> distinct = scores;
  std::ranges::sort(distinct);
  const double median = (distinct[distinct.size() / 2] + distinct[(distinct.size() - 1) / 2]) / 2;
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
  const auto upper = std::ranges::lower_bound(distinct, median);
  double spread = 0;
  for (auto score = upper; score != distinct.end(); ++score)
    spread = std::hypot(spread, *score - median);
  spread /= std::sqrt(static_cast<double>(distinct.end() - upper));
  if (spread == 0) spread = median - distinct.front();  // Over half of them are the best.
  const double below = static_cast<double>(upper - distinct.begin()) + (*upper == median ? 0.5 : 0);
  for (double& score : scores) {
    if (score >= median) continue;
    const auto rank =
        static_cast<double>(std::ranges::lower_bound(distinct, score) - distinct.begin());
    score = median + (spread * normal_quantile((rank + 0.5) / below / 2));
  }
}

/// Leaves them from -0.5 to 0.5.
void spread_the_best(std::vector<double>& scores) {
  const auto [worst, best] = std::ranges::minmax(scores);
  for (double& score : scores) {
    const double behind = best > worst ? (best - score) / (best - worst) : 0;
    score = 0.5 - (std::log1p(behind / 2) / std::log(1.5));
  }
}

void standardize(std::vector<double>& scores) {
  const auto count = static_cast<double>(scores.size());
  const double mean = std::reduce(scores.begin(), scores.end()) / count;
  double variance = 0;
  for (double& score : scores) variance += std::pow(score -= mean, 2) / count;
  for (double& score : scores) score = variance > 0 ? score / std::sqrt(variance) : 0;
}

}  // namespace

std::vector<double> warped_scores(const std::vector<double>& costs) {
  constexpr double kScoreOfAFailure = -1;
  std::vector<double> finite;
  for (const double cost : costs) {
    if (std::isfinite(cost)) finite.push_back(-cost / 8);  // So that no difference overflows.
  }
  if (!finite.empty()) {
    rank_the_worse_half(finite);
    spread_the_best(finite);
  }
  std::vector<double> scores;
  auto next = finite.begin();
  for (const double cost : costs)
    scores.push_back(std::isfinite(cost) ? *next++ : kScoreOfAFailure);
  standardize(scores);
  return scores;
}

std::vector<double> smooth_scores(const std::vector<double>& costs) {
  constexpr double kFurthest = 5;
  std::vector<double> distinct = costs;
  std::erase(distinct, HUGE_VAL);
  std::ranges::sort(distinct);
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
  std::vector<double> scores;
  for (const double cost : costs) {
    if (distinct.size() < 2) {
      scores.push_back(std::isfinite(cost) ? 1 : 0);
      continue;
    }
    const double usual = distinct[distinct.size() * 3 / 4] - distinct.front();
    const double behind = (std::min(cost, distinct.back()) - distinct.front()) / usual;
    scores.push_back(-std::min(kFurthest, std::asinh(behind)));
  }
  standardize(scores);
  return scores;
}

double warp_violations(std::vector<double>& violations) {
  constexpr double kFurthest = 5;
  std::vector<double> sizes;
  for (const double violation : violations) {
    if (violation != 0 && std::isfinite(violation)) sizes.push_back(std::abs(violation));
  }
  std::ranges::sort(sizes);
  const double usual = sizes.empty() ? 1 : sizes[sizes.size() / 2];
  // A flag that meets its bound exactly would otherwise seem as likely to miss it.
  for (double& violation : violations)
    violation =
        violation == 0 ? -1 : std::clamp(std::asinh(violation / usual), -kFurthest, kFurthest);
  violations.push_back(0);
  standardize(violations);
  const double bound = violations.back();
  violations.pop_back();
  return bound;
}

}  // namespace corral::detail
