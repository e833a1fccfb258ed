#pragma once

#include <optional>
#include <vector>

#include "study/kinds/trial_kind.h"
#include "study/run/diagnosis.h"
#include "tuning/plan/events.h"

namespace corral::detail {

/// The ranks of an attempt that has ended cleanly, with their GPUs, CUDA contexts and communicator.
/// They end when this does.
struct WarmGroup {
  Hosts hosts;
  Resources resources;
  Environment env;
};

/// The driver's side of one attempt: a group of host actors, seen as a source of the Plan's events.
/// Nothing here blocks.
class LiveAttempt {
 public:
  /// Takes one of the `warm` groups if it suits, or asks for a new group. Throws Infeasible if none
  /// could ever be placed. `logs` is the driver's own way to `spec.folder`.
  LiveAttempt(const Cluster& cluster, const Study& study, const action::Start& request,
              AttemptSpec spec, std::filesystem::path logs, Handle<ReportService> reports,
              std::vector<WarmGroup>& warm);
  LiveAttempt(const LiveAttempt&) = delete;
  LiveAttempt& operator=(const LiveAttempt&) = delete;

  /// Kills what is left of the group, unless it is warm.
  ~LiveAttempt();

  AttemptId id() const { return {spec_.trial, spec_.attempt}; }

  int ranks() const { return rank_count(resources_); }

  /// Where its ranks were told that the trial's folder is.
  const std::filesystem::path& folder() const { return spec_.folder; }

  /// If it still waits for its group and one of these suits, takes that one and returns true.
  bool take_from(std::vector<WarmGroup>& warm);

  /// The next thing that has happened to the group, if any. Call it no more after Exited.
  std::optional<event::OfAttempt> poll();

  /// Whether `poll` has given Placed.
  bool is_placed() const { return placement_.has_value(); }

  /// The GPUs that it has, or none before it is placed.
  std::vector<GpuId> gpus() const { return placement_.value_or(Placement()).gpu_ids(); }

  /// After Exited: its ranks, if they can serve another attempt.
  std::optional<WarmGroup> warm_group() const;

  /// Whether it had to be ended, a grace period after it was to leave.
  bool overstayed() const { return overstayed_; }

  /// Takes one rank's submission. Gives Reported, Returned or Saved when all ranks' have come.
  std::optional<event::OfAttempt> accept(Submission submission, Reply<Verdict> reply);

  /// Takes a report that its ranks do not wait at. Gives nothing if the attempt is being ended.
  std::optional<event::OfAttempt> accept(RankReport report) const;

  /// After Saved: the id that `save` was given, and what the ranks have sent.
  CheckpointId saving() const { return saving_; }
  CheckpointParts take_checkpoint() { return std::exchange(parts_, {}); }
  const std::string& saved_files() const { return saved_files_; }

  /// Gives back the rest of its GPU. Its ranks hear of that when they are next told to go on.
  void shrink(const Resources& resources);

  // These four answer the ranks that wait.
  void go_on(const Permit& permit);
  void answer(const Verdict& verdict);
  void save(const action::Save& request);
  void dismiss(bool completed);

  /// Signals the ranks, and gives them the grace period to end.
  void terminate();
  void kill(const Failure& cause);

 private:
  /// The life of the processes. An attempt only ever moves down this list, and may skip phases.
  enum class Phase : std::uint8_t {
    requested,
    running,
    dismissed,      ///< Its ranks have been told to leave.
    shutting_down,  ///< All ranks have returned, and have been told to exit.
    ending,         ///< Its ranks have been signalled or killed.
    warm,           ///< All ranks have returned, and can serve another attempt.
  };

  std::optional<event::OfAttempt> happened(auto what) const {
    return std::make_optional<event::OfAttempt>(id(), std::move(what));
  }

  void begin();
  std::vector<Symptom> symptoms_of(const std::vector<std::size_t>& ready);
  void notice_returns(const GroupStatus& status);
  void enforce_grace();
  std::optional<Failure> final_failure(const GroupStatus& status) const;
  void shut_down();
  void end(std::optional<Seconds> grace);

  const Study& study_;
  const TrialKind& kind_;
  Resources resources_;
  Environment env_;
  AttemptLogs logs_;
  AttemptSpec spec_;
  Handle<ReportService> reports_;
  Hosts hosts_;

  Phase phase_ = Phase::requested;
  std::string waiting_for_;
  std::optional<Placement> placement_;
  std::optional<Seconds> recall_;
  std::optional<double> untold_share_;
  std::vector<Future<RankOutcome>> runs_;
  TimePoint must_leave_by_ = kNever;
  bool overstayed_ = false;
  TimePoint echo_counts_at_ = kNever;
  std::optional<Failure> failure_;

  std::vector<Reply<Verdict>> replies_;
  RankReport report_;
  CheckpointId saving_;
  CheckpointParts parts_;
  std::string saved_files_;
};

}  // namespace corral::detail
