#pragma once

#include <optional>
#include <vector>

#include "corral/run.h"
#include "study/kinds/command/command_host.h"
#include "study/run/diagnosis.h"
#include "trainers/trial_host.h"
#include "tuning/plan/events.h"

namespace corral::detail {

/// The ranks of an attempt that has ended cleanly, with their GPUs, CUDA contexts and communicator.
/// They end when this does.
struct WarmGroup {
  Group<TrialHost> hosts;
  Resources resources;
  Environment env;
};

/// The driver's side of one attempt: a group of host actors, seen as a source of the Plan's events.
/// Nothing here blocks.
class LiveAttempt {
 public:
  /// Takes the `warm` group if it suits, or asks for one. Throws Infeasible if none could ever be
  /// placed.
  LiveAttempt(const Cluster& cluster, const Study& study, const Resources& resources,
              std::vector<GpuId> avoided_gpus, AttemptSpec spec, Handle<ReportService> reports,
              std::optional<WarmGroup>& warm);
  LiveAttempt(const LiveAttempt&) = delete;
  LiveAttempt& operator=(const LiveAttempt&) = delete;

  /// Kills what is left of the group.
  ~LiveAttempt();

  AttemptId id() const { return id_; }

  /// Takes the `warm` group in place of one that it waits for, if it suits.
  void offer(std::optional<WarmGroup>& warm);

  /// After Exited: its ranks, if they can serve another attempt.
  std::optional<WarmGroup> take_warm_group();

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
  bool suits(const WarmGroup& warm) const;
  const GroupHold& group() const;
  void begin();
  void notice_returns();
  void shut_down();
  void end(std::optional<Seconds> grace);

  AttemptId id_;
  const Study& study_;
  bool is_command_;
  Resources resources_;
  Environment env_;
  AttemptLogs logs_;
  AttemptSpec spec_;
  Handle<ReportService> reports_;
  std::variant<Group<TrialHost>, Group<CommandHost>> hosts_;
  std::vector<Future<RankOutcome>> runs_;
  std::string waiting_for_;
  Placement placement_;
  bool placed_ = false;
  bool dismissed_ = false;
  bool overstayed_ = false;
  bool ending_ = false;
  bool shutting_down_ = false;  ///< Every rank has returned, and has been told to exit.
  bool stays_warm_ = false;
  TimePoint must_leave_by_ = kNever;

  TimePoint echo_counts_at_ = kNever;
  std::optional<Failure> failure_;
  std::vector<Reply<Verdict>> replies_;
  RankReport report_;
  CheckpointParts parts_;
};

}  // namespace corral::detail
