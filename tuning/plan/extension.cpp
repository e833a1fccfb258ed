#include "tuning/plan/extension.h"

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "tuning/plan/ranking.h"
#include "tuning/plan/stop_rules.h"

namespace corral::detail {

void extend_best(int count, const Objective& objective, const StopRules& stop,
                 std::vector<TrialRecord>& trials) {
  if (count < 1) throw InvalidInput("extend: give the number of configs to carry on, 1 or more");
  std::vector<int> at_their_end;
  bool extends_any = false;
  for (const Standing& standing : ranking_of(objective, trials, count)) {
    if (!standing.feasible) break;
    for (TrialRecord& trial : repeats_of(objective, std::span(trials), standing.trial)) {
      if (trial.state == TrialState::failed) continue;
      if (is_met(stop, objective, trial)) {
        at_their_end.push_back(trial.id);
        continue;
      }
      trial.state = TrialState::paused;
      trial.held = false;
      trial.extended = extends_any = true;
    }
  }
  if (extends_any) return;
  if (at_their_end.empty()) throw InvalidInput("extend: the study has no best trial to carry on");
  throw InvalidInput(
      fmt::format("extend: the best trials ({}) have met the stop rules already; raise those, as "
                  "with --set stop.iterations={}",
                  join(at_their_end, ", "), 2 * trials[at_their_end[0]].iterations));
}

}  // namespace corral::detail
