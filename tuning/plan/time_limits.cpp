#include "tuning/plan/time_limits.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "runtime/text.h"

namespace corral::detail {

void AttemptClock::start(Seconds now) { started_ = now; }

Seconds AttemptClock::stop(Seconds now) {
  const Seconds taken = now - std::exchange(started_, std::nullopt).value_or(now);
  longest_ = std::max(longest_, taken);
  return taken;
}

void AttemptClock::wind_up(const Timeouts& limits, Seconds now) {
  wound_up_by_ = now + limits.grace + 2 * longest_;
}

std::optional<Failure> AttemptClock::overdue(const Timeouts& limits, const TrialRecord& trial,
                                             Seconds now) const {
  if (!started_) return std::nullopt;
  const Seconds silence = now - *started_;
  if (wound_up_by_ && now > *wound_up_by_) return Failure{"it did not wind up in time"};
  if (limits.trial && trial.run_time + silence > *limits.trial) {
    return Failure{fmt::format("timed out: the trial has run for more than {} (timeout.trial)",
                               format_duration(*limits.trial)),
                   Failure::Kind::final};
  }
  if (limits.iteration && silence > *limits.iteration) {
    return Failure{
        fmt::format("timed out: no report for {} (timeout.iteration), so a rank is "
                    "frozen or the limit is too short",
                    format_duration(*limits.iteration))};
  }
  return std::nullopt;
}

}  // namespace corral::detail
