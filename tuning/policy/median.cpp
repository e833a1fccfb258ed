#include "tuning/policy/median.h"

#include "runtime/error.h"

namespace corral::detail {

void validate(const Median& options) {
  if (!std::isfinite(options.interval) || options.interval <= 0)
    throw InvalidInput("interval must be above 0");
  if (!std::isfinite(options.burn_in) || options.burn_in < 0)
    throw InvalidInput("burn_in must be 0 or more");
  if (options.min_trials < 1) throw InvalidInput("min_trials must be 1 or more");
}

void MedianPolicy::observe(const Report& report) {
  std::vector<Summary>& curve = curves_[report.trial];
  while (!curve.empty() && curve.back().step > report.previous_step) curve.pop_back();
  Summary summary = curve.empty() ? Summary() : curve.back();
  summary.step = report.step;
  if (std::isfinite(report.cost))
    summary = {report.step, summary.sum + report.cost, summary.count + 1,
               std::min(summary.best, report.cost)};
  curve.push_back(summary);
  if (!report.crosses(options_.interval)) return;
  averages_[check_at(report)].record(
      report.trial, std::isfinite(report.cost) ? summary.sum / summary.count : HUGE_VAL);
}

Ruling MedianPolicy::judge(const Report& report, const Trials& /*trials*/) {
  if (!report.crosses(options_.interval) || report.step < options_.burn_in) return {};
  if (!std::isfinite(report.cost)) return {Ruling::Next::stop};
  if (report.repeated) return {};
  std::vector<double> others;
  for (const Rung::Entry& entry : averages_.at(check_at(report)).entries()) {
    if (entry.trial != report.trial) others.push_back(entry.cost);
  }
  if (std::ssize(others) < options_.min_trials) return {};
  const double median = (others[(others.size() - 1) / 2] / 2) + (others[others.size() / 2] / 2);
  return {curves_.at(report.trial).back().best > median ? Ruling::Next::stop : Ruling::Next::go_on};
}

}  // namespace corral::detail
