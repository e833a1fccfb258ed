#pragma once

#include <optional>
#include <vector>

#include "corral/scheduler/decisions.h"
#include "corral/study/run/diagnosis.h"
#include "corral/study/study.h"
#include "corral/trainers/trial_desk.h"

namespace corral::detail {

/// The driver's side of one attempt: a group of host actors, seen as a source of the Plan's events.
/// Nothing here blocks.
class LiveAttempt {
 public:
  /// Asks for the group. Throws Infeasible if it could never be placed.
  LiveAttempt(const Cluster& cluster, const Study& study, const Resources& resources,
              const AttemptSpec& spec, const Handle<TrialDesk>& desk);
  LiveAttempt(const LiveAttempt&) = delete;
  LiveAttempt& operator=(const LiveAttempt&) = delete;

  /// Kills what is left of the group.
  ~LiveAttempt();

  AttemptId id() const { return id_; }

  /// The next thing that has happened to the group, if any.
  std::optional<Event> poll();

  bool has_ended() const;

  /// Whether it had to be ended, a grace period after it was dismissed.
  bool overstayed() const { return overstayed_; }

  /// Valid once `poll` has given Placed.
  const Placement& placement() const { return placement_; }

  /// Takes one rank's submission. Gives Reported or Saved when all ranks' have come.
  std::optional<Event> accept(Submission submission, Reply<Verdict> reply);

  /// What the ranks handed in for the last Saved.
  CheckpointParts take_checkpoint();

  void answer(const Verdict& verdict);

  /// Answers that it is to leave, and sees to it that it does.
  void dismiss(bool completed);

  /// Gives the ranks the grace period to end.
  void terminate();
  void kill(const Failure& cause);

 private:
  template <class Host>
  void start(const Cluster& cluster, const SpawnOptions& options, const auto& spec,
             const Handle<TrialDesk>& desk);
  void notice_returns();
  void end(std::optional<Seconds> grace);

  AttemptId id_;
  bool is_command_;
  Seconds grace_;
  AttemptLogs logs_;
  GroupHold hosts_;
  std::vector<Future<void>> runs_;
  std::string waiting_for_;
  Placement placement_;
  bool placed_ = false;
  bool dismissed_ = false;
  bool overstayed_ = false;
  bool ending_ = false;
  TimePoint must_leave_by_ = kNever;

  TimePoint echo_counts_at_ = kNever;
  std::optional<Failure> failure_;
  std::vector<Reply<Verdict>> replies_;
  RankReport report_;
  CheckpointParts parts_;
};

}  // namespace corral::detail
