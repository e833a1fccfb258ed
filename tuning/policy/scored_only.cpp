#include "tuning/policy/scored_only.h"

namespace corral::detail {

void ScoredOnly::observe(const Report& report) {
  Span& span = spans_[report.trial];
  // A restore may have taken the trial anywhere.
  const bool goes_on =
      !span.is_scored && span.from <= report.previous_step && report.previous_step <= span.to;
  span = {goes_on ? span.from : report.previous_step, report.step,
          report.metrics.contains(metric_)};
  if (span.is_scored) policy_->observe(widened(report));
}

Ruling ScoredOnly::judge(const Report& report, const Trials& trials) {
  return report.metrics.contains(metric_) ? policy_->judge(widened(report), trials) : Ruling();
}

Report ScoredOnly::widened(Report report) const {
  report.previous_step = spans_.at(report.trial).from;
  return report;
}

}  // namespace corral::detail
