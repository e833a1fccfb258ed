#include "tuning/policy/asha.h"

#include <cmath>
#include <ranges>
#include <set>
#include <utility>

#include "runtime/error.h"

namespace corral::detail {

void validate(const Asha& options) {
  if (!std::isfinite(options.first_rung) || options.first_rung <= 0)
    throw InvalidInput("first_rung must be above 0");
  if (!std::isfinite(options.reduction) || options.reduction < 1.1)
    throw InvalidInput("reduction must be 1.1 or more; 2, 3 and 4 are usual");
}

double first_rung_for(double length) {
  constexpr double kShareOfTheLength = 0.05;  // docs/performance.md compares others.
  // Rungs below 1 would all fall on a trial's first few iterations.
  return std::max(length * kShareOfTheLength, std::min(1.0, length / 4));
}

AshaPolicy::AshaPolicy(const Asha& options, std::optional<double> length) : options_(options) {
  if (length && std::exchange(options_.auto_first_rung, false))
    options_.first_rung = first_rung_for(*length);
}

void AshaPolicy::observe(const Report& report) {
  const Arrival arrival{report.trial, report.previous_step, report.step, report.cost};
  if (options_.auto_first_rung) {
    early_.push_back(arrival);
  } else {
    record(arrival);
  }
}

void AshaPolicy::record(const Arrival& arrival) {
  const int rung = rung_at(arrival.step);
  if (rung > rung_at(arrival.previous_step)) rungs_[rung].record(arrival.trial, arrival.cost);
}

/// Takes the length of the completed trial whose last report came first, which a resume finds
/// again.
void AshaPolicy::learn_length(const Trials& trials) {
  if (!options_.auto_first_rung) return;
  bool has_completed_trial = false;
  for (int trial = 0; trial < trials.size(); ++trial)
    has_completed_trial |= trials.completed(trial);
  if (!has_completed_trial) return;
  std::set<int> seen;
  double length = 0;
  for (const Arrival& arrival : early_ | std::views::reverse) {
    if (seen.insert(arrival.trial).second && trials.completed(arrival.trial) && arrival.step > 0)
      length = arrival.step;
  }
  if (length == 0) return;
  options_.auto_first_rung = false;
  options_.first_rung = first_rung_for(length);
  for (const Arrival& arrival : std::exchange(early_, {})) record(arrival);
}

Ruling AshaPolicy::judge(const Report& report, const Trials& trials) {
  learn_length(trials);
  if (options_.auto_first_rung)
    return {std::isfinite(report.cost) ? Ruling::Next::go_on : Ruling::Next::stop};
  const int reached = rung_at(report.step);
  if (reached <= rung_at(report.previous_step)) return {};
  if (!std::isfinite(report.cost)) return {Ruling::Next::stop};
  if (report.repeated) return {};
  if (options_.promote) return {Ruling::Next::hold};
  const Rung& rung = rungs_.at(reached);
  const double cutoff = rung.entries()[std::max<std::size_t>(passing(rung), 1) - 1].cost;
  return {report.cost <= cutoff ? Ruling::Next::go_on : Ruling::Next::stop};
}

double AshaPolicy::next_judged_step(double step) const {
  if (options_.auto_first_rung) return step;
  double rung = options_.first_rung;
  while (rung <= step) rung *= options_.reduction;
  return rung;
}

std::vector<Wakeup> AshaPolicy::wake(const Trials& trials) {
  learn_length(trials);
  // Once nothing else can run, the best trial of a rung goes on however few have reached that rung.
  // Otherwise a small study could end with no completed trial.
  const std::size_t fewest = trials.at_rest() ? 1 : 0;
  for (const auto& [number, rung] : rungs_) {
    for (const Rung::Entry& entry :
         rung.entries() | std::views::take(std::max(passing(rung), fewest))) {
      if (trials.held(entry.trial) && rung_at(trials.step(entry.trial)) == number)
        return {{entry.trial}};
    }
  }
  return {};
}

int AshaPolicy::rung_at(double step) const {
  // Multiply rather than take a logarithm, whose rounding would put 243 just below 3^5.
  int rung = -1;
  double next = options_.first_rung;
  while (next <= step) {
    next *= options_.reduction;
    ++rung;
  }
  return rung;
}

std::size_t AshaPolicy::passing(const Rung& rung) const {
  return static_cast<std::size_t>(static_cast<double>(rung.entries().size()) / options_.reduction);
}

}  // namespace corral::detail
