#pragma once

#include <memory>
#include <set>
#include <variant>
#include <vector>

#include "scheduler/placement/placement.h"
#include "tuning/packing/footprint.h"
#include "tuning/plan/permit.h"
#include "tuning/plan/steering.h"
#include "tuning/plan/trial_record.h"

/// Events go into a Plan, and Effects, which hold its actions, come out.

namespace corral::detail {

/// One stay of a trial on one group of ranks.
struct AttemptId {
  int trial = 0;
  int number = 0;  ///< From 1.

  auto operator<=>(const AttemptId&) const = default;
};

namespace event {

/// The attempt cannot be placed yet.
struct Waiting {
  std::string reason;
};
struct Placed {
  Placement placement;
};
/// All ranks have reported one iteration.
struct Reported {
  Metrics metrics;
  bool last = false;  ///< The trainable has no more to do.
  Seconds worked{};
  std::optional<Footprint> footprint{};  ///< So far, if the attempt is measured.
  bool went_on = false;  ///< The ranks had a Permit. Otherwise they wait for an answer.
};
/// The trainable has returned with no new score, and its ranks can still save.
struct Returned {
  Metrics metrics;  ///< To add to its last report's.
};
/// Answers action::Save. The ranks wait for an answer again.
struct Saved {
  bool empty = false;
  std::optional<Footprint> footprint{};
};
/// The attempt's GPUs are wanted back once it has run for `stay`. Without that, they are no longer.
struct Recalled {
  std::optional<Seconds> stay;
};
/// All of the attempt's processes are gone, or are free to serve another attempt.
struct Exited {
  std::optional<Failure> failure;
};

/// One of the above has happened to this attempt.
struct OfAttempt {
  AttemptId attempt;
  std::variant<Waiting, Placed, Reported, Returned, Saved, Recalled, Exited> what;
};

/// The checkpoint has reached the disk.
struct Stored {
  CheckpointId checkpoint;
};
/// Answers action::Load.
struct Loaded {
  CheckpointId checkpoint;
};
/// The checkpoint cannot be read, or its node was lost before it reached the disk.
struct Lost {
  CheckpointId checkpoint;
  std::string why{};
};
/// Answers `Effects::ask`. There is no config if the space is exhausted.
struct Suggested {
  std::optional<Config> config;
};
/// The user ends one trial as `stopped`. If it runs, it saves and leaves at its next report.
struct StopTrial {
  int trial = 0;
};
/// The user has changed the study.
struct Steer {
  std::shared_ptr<const Steering> steering;
};
/// Nothing more is to start, and every trial is to save and leave at its next report.
struct WindUp {
  enum class Cause : std::uint8_t { signal, stop_command, job_warning, fault };

  Cause cause = Cause::signal;
  std::string fault{};  ///< Why the study cannot go on, if that is the cause.
};
/// Every attempt has been killed, and no checkpoint is waited for.
struct Abandon {};
/// All that the ranks had sent by this time has been handled, so time limits apply up to it.
struct Tick {
  Seconds as_of{};
};

}  // namespace event

using Event =
    std::variant<event::OfAttempt, event::Stored, event::Loaded, event::Lost, event::Suggested,
                 event::StopTrial, event::Steer, event::WindUp, event::Abandon, event::Tick>;

namespace action {

/// Bring the checkpoint into memory, for a Start or a Restore.
struct Load {
  CheckpointId checkpoint;
  bool empty = false;  ///< The trainable had no state, so there is nothing to read.
};
/// Replace the ranks' state and config, and let them train on.
struct Restore {
  Config config;
  std::int64_t iteration = 0;
  std::optional<CheckpointId> checkpoint;  ///< It has just been loaded. Nothing starts afresh.
  double step = 0;
};
/// Ask for resources, and run the trial on them.
struct Start {
  Resources resources;
  std::vector<GpuId> avoided_gpus;
  Restore state;
  bool is_measured = false;
};
/// The attempt needs only a share of its GPU, and is measured no more.
struct Shrink {
  Resources resources;
};
struct Continue {
  Permit permit{};
};
struct Save {
  CheckpointId checkpoint;
  bool is_last = false;  ///< The attempt will leave afterwards.
};
struct Leave {
  bool completed = false;
};
/// Signal the ranks to end within the grace period. This is for those that wait for no answers.
struct Terminate {};
/// End the attempt now, whatever it is doing, and give this as the cause.
struct Kill {
  Failure cause;
};

}  // namespace action

struct Action {
  AttemptId attempt;
  std::variant<action::Load, action::Restore, action::Start, action::Shrink, action::Continue,
               action::Save, action::Leave, action::Terminate, action::Kill>
      what;
};

struct ReportRecord {
  int attempt = 0;
  CheckpointId position;
  Metrics metrics;
  Seconds worked{};
  Config config{};  ///< What the trial had trained with.
};

struct Exploit {
  int number = 0;  ///< From 1, over the whole study.
  int trial = 0;
  std::int64_t iteration = 0;  ///< The trial's, when it was replaced.
  CheckpointRecord donor;
  Config config;      ///< The donor's, mutated.
  Config replaced{};  ///< The trial's, until then.
};

struct CheckpointEffects {
  std::set<int> changed_trials;  ///< Those whose `checkpoints` have changed.
  std::vector<CheckpointRecord> to_write;
  std::vector<CheckpointId> to_delete;  ///< Includes some that are still waiting to be written.
};

/// All that follows from one event: what is to be recorded, and what is to be done after that.
struct Effects {
  std::set<int> changed_trials;
  std::optional<int> placed;  ///< The trial whose attempt has begun.
  std::vector<AttemptId> ended;
  std::vector<int> set_back;  ///< Unfinished trials whose latest checkpoint has been lost.

  /// Trials have gone back to these positions. What they did afterwards is superseded.
  std::vector<CheckpointId> rewinds;
  std::optional<ReportRecord> report;
  std::vector<Exploit> exploits;
  CheckpointEffects checkpoints;

  std::vector<Observation> to_tell;  ///< For the searcher, before it is asked.
  std::optional<int> ask;            ///< The number of the config that the searcher is to give.
  std::optional<Config> ask_with;    ///< A config that the user has added, to be that one.
  std::vector<GpuId> to_set_aside;
  std::optional<int> crowd_limit;  ///< The most trials that a GPU may have from now on.
  std::shared_ptr<const Steering> steered;
  std::vector<Action> actions;
};

}  // namespace corral::detail
