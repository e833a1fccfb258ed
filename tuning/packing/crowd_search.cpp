#include "tuning/packing/crowd_search.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace corral::detail {
namespace {

constexpr double kLeastGain = 1.1;

/// A pace is the mean of the latest iterations, which must be this many and last this long.
constexpr std::size_t kIterationsInAPace = 2;
constexpr Seconds kTimeInAPace{0.25};

constexpr std::size_t kMostPaces = 256;

/// Where only different trials can be compared, it waits for a clear result, or for this many
/// crowds.
constexpr std::ptrdiff_t kMostCrowdsToCompare = 8;

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

struct Estimate {
  double value = 0;
  double log_error = 0;  ///< The standard error of its logarithm.
};

/// The ratio of the geometric means of two samples.
Estimate ratio_of(const std::vector<double>& one, const std::vector<double>& other) {
  double squares = 0;
  const auto log_mean = [&](const std::vector<double>& values) {
    double mean = 0;
    for (const double value : values) mean += std::log(value) / static_cast<double>(values.size());
    for (const double value : values) squares += std::pow(std::log(value) - mean, 2);
    return mean;
  };
  const double difference = log_mean(one) - log_mean(other);
  const auto [first, second] = std::pair<double, double>(one.size(), other.size());
  const double variance = squares / std::max(first + second - 2, 1.0);
  return {std::exp(difference), std::sqrt(variance * ((1 / first) + (1 / second)))};
}

}  // namespace

void CrowdSearch::Crowd::add(int more, Seconds now) {
  trial_time = trial_time_at(now);
  changed_at = now;
  trials += more;
}

void CrowdSearch::Pace::add(Seconds worked) {
  iterations.push_back(worked);
  total += worked;
  while (iterations.size() > kIterationsInAPace && total - iterations.front() >= kTimeInAPace) {
    total -= iterations.front();
    iterations.pop_front();
  }
}

bool CrowdSearch::Pace::is_known() const {
  return is_final || (iterations.size() >= kIterationsInAPace && total >= kTimeInAPace);
}

void CrowdSearch::placed(int trial, const GpuId& gpu, Seconds now) {
  Crowd& crowd = crowds_[gpu];
  crowd.add(1, now);
  ++crowd.starting;
  members_[trial] = {gpu, now, crowd.trial_time};
}

void CrowdSearch::reported(int trial, Seconds worked, Seconds now) {
  const auto found = members_.find(trial);
  if (last_gain_ || found == members_.end()) return;
  Member& member = found->second;
  Crowd& crowd = crowds_.at(member.gpu);
  const bool all_trained = crowd.starting == 0 && member.began >= crowd.last_start;
  const Seconds elapsed = now - std::exchange(member.began, now);
  const Seconds trial_time = crowd.trial_time_at(now);
  const Seconds added = trial_time - std::exchange(member.trial_time, trial_time);
  const int size =
      elapsed > Seconds() ? static_cast<int>(std::lround(added / elapsed)) : crowd.trials;
  // An attempt's first iteration includes its warm-up, and counts only if it is the only one.
  if (member.reports++ == 0) {
    member.first_iteration = {size, worked};
    --crowd.starting;
    crowd.last_start = now;
    return;
  }
  // Beside a trial that is still starting, an earlier one would seem not to be slowed.
  if (size == limit_ && below_limit_.contains(trial) && !all_trained) return;
  add_iteration(trial, size, worked);
  judge();
}

void CrowdSearch::left(int trial, Seconds now) {
  const auto member = members_.extract(trial);
  if (!member) return;
  Crowd& crowd = crowds_.at(member.mapped().gpu);
  crowd.add(-1, now);
  if (member.mapped().reports == 0) --crowd.starting;
  if (last_gain_) return;
  if (const auto [size, worked] = member.mapped().first_iteration; member.mapped().reports == 1)
    add_iteration(trial, size, worked);
  if (const auto pace = at_limit_.find(trial); pace != at_limit_.end())
    pace->second.is_final = true;
  judge();
}

void CrowdSearch::add_iteration(int trial, int crowd, Seconds worked) {
  if (worked <= Seconds() || crowd > limit_ || crowd < limit_ - 1) return;
  std::map<int, Pace>& paces = crowd == limit_ ? at_limit_ : below_limit_;
  paces[trial].add(worked);
  if (paces.size() > kMostPaces) paces.erase(paces.begin());
}

/// It waits until as many trials as make a full crowd have a pace in one.
void CrowdSearch::judge() {
  std::vector<double> slowdowns;
  std::vector<double> now;
  std::map<GpuId, int> timed;
  int timed_and_gone = 0;
  for (const auto& [trial, pace] : at_limit_) {
    if (pace.is_known())
      ++(members_.contains(trial) ? timed[members_.at(trial).gpu] : timed_and_gone);
  }
  for (const auto& [trial, pace] : at_limit_) {
    const auto member = members_.find(trial);
    const int timed_here = member == members_.end() ? 0 : timed[member->second.gpu];
    if (!pace.is_known() || timed_here + timed_and_gone < limit_) continue;
    now.push_back(pace.mean());
    if (const auto before = below_limit_.find(trial); before != below_limit_.end())
      slowdowns.push_back(pace.mean() / before->second.mean());
  }
  if (now.empty() || below_limit_.empty()) return;
  const auto will_tell = [&](const auto& entry) {
    return below_limit_.contains(entry.first) && crowds_.at(entry.second.gpu).trials == limit_;
  };
  if (slowdowns.empty() && std::ranges::any_of(members_, will_tell)) return;
  if (slowdowns.empty()) {
    std::vector<double> before;
    for (const auto& entry : below_limit_) before.push_back(entry.second.mean());
    const Estimate slowdown = ratio_of(now, before);
    const double distance = std::log(limit_ / ((limit_ - 1) * slowdown.value * kLeastGain));
    const bool is_clear = std::abs(distance) > 2 * slowdown.log_error;
    if (!is_clear && std::ssize(now) < kMostCrowdsToCompare * limit_) return;
    slowdowns = {slowdown.value};
  }
  const double gain = limit_ / ((limit_ - 1) * median_of(slowdowns));
  below_limit_ = std::exchange(at_limit_, {});
  if (gain >= kLeastGain) {
    ++limit_;
  } else {
    --limit_;
    last_gain_ = gain;
  }
}

}  // namespace corral::detail
