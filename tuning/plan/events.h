#pragma once

#include <set>
#include <variant>
#include <vector>

#include "scheduler/placement/ranks.h"
#include "scheduler/topology/topology.h"
#include "tuning/plan/trial_record.h"

/// What goes into a Plan, and what comes out.

namespace corral::detail {

/// One stay of a trial on one group of ranks.
struct AttemptId {
  int trial = 0;
  int number = 0;  ///< From 1.

  auto operator<=>(const AttemptId&) const = default;
};

/// What happens to attempts.
namespace event {
struct Waiting {
  std::string reason;
};
struct Placed {
  std::vector<int> gpus;
  std::string node;
  std::vector<GpuId> gpu_ids;
};
/// All ranks have reported one iteration, and wait for an answer.
struct Reported {
  Metrics metrics;
  bool last = false;  ///< The trainable has no more to do.
  Seconds worked{};
};
/// The trainable has returned with no new score, and its ranks can still save.
struct Returned {
  Metrics metrics;  ///< To add to its last report's.
};
/// All ranks have saved, and wait for an answer.
struct Saved {
  bool empty = false;
};
/// All of its processes are gone.
struct Exited {
  std::optional<Failure> failure;
};
}  // namespace event

using Event = std::variant<event::Waiting, event::Placed, event::Reported, event::Returned,
                           event::Saved, event::Exited>;

/// What the Plan wants done with attempts.
namespace action {
/// Ask for resources, and run the trial from its latest save if it has one.
struct Start {};
/// End it now, whatever it is doing, and give this as the cause.
struct Kill {
  Failure cause;
};
/// Have it wind up within the grace period. Only for a trial that cannot save.
struct Terminate {};
// The rest answer a report or a save.
struct Continue {};
struct Save {};
/// Load the trial's latest save, and go on with its new config.
struct Restore {};
struct Leave {
  bool completed = false;
};
}  // namespace action

struct Action {
  AttemptId attempt;
  std::variant<action::Start, action::Kill, action::Terminate, action::Continue, action::Save,
               action::Restore, action::Leave>
      what;
};

struct ReportRecord {
  int attempt = 0;
  CheckpointId position;
  Metrics metrics;
  Seconds worked{};
};

struct Exploit {
  int number = 0;  ///< From 1, over the whole study.
  int trial = 0;
  std::int64_t iteration = 0;  ///< The trial's, when it was replaced.
  CheckpointRecord donor;
  Config config;      ///< The donor's, mutated.
  Config replaced{};  ///< The trial's, until then.
};

/// All that follows from one event. Store it before acting on it.
struct Effects {
  std::set<int> changed_trials;
  std::set<int> changed_checkpoints;
  std::optional<int> placed;  ///< The trial whose attempt has begun.
  std::vector<AttemptId> ended;

  /// Trials that have gone back to these positions. What they did afterwards is superseded.
  std::vector<CheckpointId> rewinds;
  std::optional<ReportRecord> report;
  std::vector<Exploit> exploits;

  std::vector<CheckpointRecord> to_write;
  std::vector<CheckpointId> to_delete;  ///< Also those that are still waiting to be written.
  std::vector<GpuId> to_set_aside;
  std::vector<Action> actions;
};

}  // namespace corral::detail
