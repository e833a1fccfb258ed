#include "tuning/plan/steering.h"

namespace corral::detail {

void adopt_limits(Study& running, const Study& changed) {
  running.trials = changed.trials;
  running.max_concurrent = changed.max_concurrent;
  running.max_failures = changed.max_failures;
  running.stop = changed.stop;
  running.timeout = changed.timeout;
  running.checkpoint.every = changed.checkpoint.every;
  running.show = changed.show;
}

}  // namespace corral::detail
