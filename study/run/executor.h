#pragma once

#include <vector>

#include "tuning/plan/events.h"

namespace corral::detail {

/// The world that a Plan acts on: ranks, checkpoints, the searcher, the user and a clock. A real
/// run has a ClusterExecutor, and the tests also have a simulation.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Waits briefly, and returns all that has happened since the last call, in order. Call it only
  /// when the effects of the earlier events have been carried out.
  virtual std::vector<Event> wait() = 0;

  /// The time since the run began.
  virtual Seconds now() = 0;

  /// Begins what the effects ask for, and does not block. An action is dropped if `wait` has
  /// already returned its attempt's exit.
  virtual void carry_out(const Effects& effects) = 0;

  /// Finishes what is left to do when the study has ended.
  virtual void close() = 0;
};

}  // namespace corral::detail
