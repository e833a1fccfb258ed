#pragma once

#include <typeinfo>

#include "tuning/plan/events.h"
#include "tuning/plan/time_limits.h"
#include "tuning/plan/trial_queue.h"

namespace corral::detail {

/// What the Plan knows of one attempt, from its request until its exit.
struct AttemptState {
  enum class Phase : std::uint8_t {
    loading,    ///< Its checkpoint is being read. It has asked for no resources yet.
    requested,  ///< It waits to be placed.
    withdrawn,  ///< Its request has been cancelled.
    training,
    reported,  ///< Its ranks wait for an answer. The Plan leaves this phase within the same event.
    saving,
    held,       ///< The policy has paused it, and it keeps its ranks until another needs the GPUs.
    restoring,  ///< Its ranks wait while a donor's checkpoint is being read.
    leaving,    ///< It has delivered all that it owes.
    killed,
  };

  /// The step from `reported` to `held`, which sends the ranks nothing.
  struct Hold {};

  /// The step from `reported` back to `training`, for ranks that have not waited.
  struct WentOn {};

  /// What the checkpoint that is being saved is for.
  enum class Purpose : std::uint8_t { memory, disk, final_state };

  /// Moves on by the table of transitions, given the type of an event or an action. Returns false,
  /// and stays, if the table has no such step from this phase. event::Exited ends every phase, and
  /// event::Recalled changes none.
  bool take_step(const std::type_info& step);

  int number = 0;
  Phase phase = Phase::loading;
  Resources resources;
  std::vector<GpuId> gpus;
  int exploit = 0;  ///< The exploit that its ranks' state descends from, as in TrainingState.
  std::int64_t reports = 0;
  AttemptClock clock;
  Seconds placed_at{};
  Seconds persisted_at{};
  std::optional<Seconds> give_way_at;  ///< Set while its GPUs are wanted back.

  Report report;                    ///< Its latest.
  std::optional<Ruling> ruling;     ///< On that report, once the policy has made it.
  std::optional<Ruling> postponed;  ///< One that must wait for a report that has a checkpoint.
  CheckpointId checkpoint;          ///< The one that is being loaded or saved.
  Purpose purpose = Purpose::memory;

  std::optional<TrialState> leaving_as;  ///< Set once it is decided that it will leave.
  TrialQueue::Line next_line = TrialQueue::Line::last;  ///< Where its trial waits if it pauses.
};

}  // namespace corral::detail
