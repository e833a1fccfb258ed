#pragma once

#include <optional>
#include <vector>

#include "corral/actors/cluster.h"
#include "corral/runtime/clock.h"
#include "corral/scheduler/placement/placement.h"
#include "corral/scheduler/plan.h"
#include "corral/trainers/trial_desk.h"

namespace corral::detail {

class TrialHost;

/// The driver's side of one attempt: a group of host actors, seen as a source of the Plan's events.
/// Nothing here blocks.
class LiveAttempt {
 public:
  LiveAttempt(const Cluster& cluster, const SpawnOptions& options, const AttemptSpec& spec,
              const Handle<TrialDesk>& desk);

  AttemptId id() const { return id_; }

  /// The next thing that has happened to the group, if any.
  std::optional<Event> poll();

  bool has_ended() const;

  /// Valid once `poll` has given Placed.
  const Placement& placement() const { return placement_; }

  /// Takes one rank's submission. Gives Reported or Saved when all ranks' have come.
  std::optional<Event> accept(Submission submission, Reply<Verdict> reply);

  /// What the ranks handed in for the last Saved.
  CheckpointParts take_checkpoint();

  void answer(const Verdict& verdict);
  void kill() const;

 private:
  void notice_returns();

  AttemptId id_;
  Group<TrialHost> hosts_;
  std::vector<Future<void>> runs_;
  std::string waiting_for_;
  Placement placement_;
  bool placed_ = false;
  bool ending_ = false;
  TimePoint must_leave_by_ = kNever;
  std::optional<Failure> failure_;
  std::vector<Reply<Verdict>> replies_;
  event::Reported report_;
  CheckpointParts parts_;
};

}  // namespace corral::detail
