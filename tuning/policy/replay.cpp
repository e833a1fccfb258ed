#include "tuning/policy/replay.h"

#include <algorithm>

#include "runtime/error.h"

namespace corral::detail {

void validate(const Replay& options) {
  const std::vector<Stretch>& schedule = options.schedule;
  if (schedule.empty() || schedule[0].iteration != 0 ||
      std::ranges::adjacent_find(schedule, std::greater_equal(), &Stretch::iteration) !=
          schedule.end())
    throw InvalidInput(
        "a schedule starts at iteration 0 and goes up; 'corral best --json' prints one");
}

Ruling ReplayPolicy::judge(const Report& report, const Trials& /*trials*/) {
  const auto next = std::ranges::find(options_.schedule, report.iteration, &Stretch::iteration);
  if (next == options_.schedule.end()) return {};
  return {.clone = Clone{report.trial, next->config}};
}

}  // namespace corral::detail
