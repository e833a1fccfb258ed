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

/// The trials whose pace at the limit is known, once they are enough to make a full crowd.
std::vector<int> CrowdSearch::timed_trials() const {
  std::vector<int> gone;
  std::map<GpuId, std::vector<int>> present;
  for (const auto& [trial, pace] : at_limit_) {
    if (pace.is_known())
      (members_.contains(trial) ? present[members_.at(trial).gpu] : gone).push_back(trial);
  }
  std::vector<int> timed;
  for (const auto& [gpu, trials] : present) {
    if (std::ssize(trials) + std::ssize(gone) >= limit_)
      timed.insert(timed.end(), trials.begin(), trials.end());
  }
  if (!timed.empty() || std::ssize(gone) >= limit_)
    timed.insert(timed.end(), gone.begin(), gone.end());
  return timed;
}

/// The factor by which the last trial has changed a GPU's sum. Nothing while that is not clear.
std::optional<double> CrowdSearch::measured_gain() const {
  const double without_slowdown = limit_ / (limit_ - 1.0);
  std::vector<double> now;
  std::vector<double> slowdowns;
  for (const int trial : timed_trials()) {
    now.push_back(at_limit_.at(trial).mean());
    if (const auto before = below_limit_.find(trial); before != below_limit_.end())
      slowdowns.push_back(now.back() / before->second.mean());
  }
  if (!slowdowns.empty()) return without_slowdown / median_of(slowdowns);

  const auto will_tell = [&](const auto& entry) {
    return below_limit_.contains(entry.first) && crowds_.at(entry.second.gpu).trials == limit_;
  };
  if (now.empty() || below_limit_.empty() || std::ranges::any_of(members_, will_tell))
    return std::nullopt;
  std::vector<double> before;
  for (const auto& entry : below_limit_) before.push_back(entry.second.mean());
  const Estimate slowdown = ratio_of(now, before);
  const double gain = without_slowdown / slowdown.value;
  const bool is_clear = std::abs(std::log(gain / kLeastGain)) > 2 * slowdown.log_error;
  if (!is_clear && std::ssize(now) < kMostCrowdsToCompare * limit_) return std::nullopt;
  return gain;
}

void CrowdSearch::judge() {
  const std::optional<double> gain = measured_gain();
  if (!gain) return;
  below_limit_ = std::exchange(at_limit_, {});
  if (*gain >= kLeastGain) {
    ++limit_;
  } else {
    --limit_;
    last_gain_ = gain;
  }
}

}  // namespace corral::detail
