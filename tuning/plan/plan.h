#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "scheduler/topology/topology.h"
#include "tuning/plan/checkpoint_ledger.h"
#include "tuning/plan/early_failures.h"
#include "tuning/plan/events.h"
#include "tuning/plan/gpu_suspects.h"
#include "tuning/plan/plan_spec.h"
#include "tuning/plan/time_limits.h"

namespace corral::detail {

/// What the store holds of earlier runs. Every save in it is durable.
struct Records {
  std::vector<TrialRecord> trials;
  int exploits = 0;
};

/// A study's decisions, as a state machine: events in, actions out, and no I/O. Every `now` counts
/// from the start of the run.
///
/// It keeps one request for resources open at a time, and makes the next when that one is placed.
/// So as many trials run as fit, in order. If the searcher or the policy chooses by results, it
/// also waits until its own trials leave room, so that the choice is made as late as it can be.
///
/// plan.cpp says which trial runs next and when the study ends. plan_attempts.cpp takes one attempt
/// from its placement to its exit. plan_holds.cpp deals with trials that the policy holds.
class Plan {
 public:
  Plan(PlanSpec spec, const Nodes& nodes, Records earlier = {});
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// Takes each trial that an earlier run left unfinished back to its latest checkpoint.
  Effects reopen(bool retry_failed);

  /// Shows the policy a report of an earlier run. Give all that are not superseded, in order.
  void recall(const ReportRecord& stored);

  Effects begin();

  /// Ignores an event about an attempt that is over.
  Effects on(AttemptId id, const Event& event, Seconds now);

  /// A checkpoint has reached the disk.
  Effects stored(CheckpointId checkpoint);

  /// A checkpoint cannot be read, or its node was lost before it reached the disk.
  Effects lost(CheckpointId checkpoint);

  /// Takes a trial that is to start or restore back to its latest save, in case a later one is
  /// lost.
  Effects go_back(int trial);

  /// Applies the time limits.
  Effects tick(Seconds now);

  /// Starts nothing more, and has every trial save and leave at its next report.
  Effects wind_up(StudyState why, Seconds now);

  /// Ends one trial as `stopped`. If it runs, it saves and leaves at its next report.
  Effects stop(int id, Seconds now);

  /// Records that every attempt has been killed, and waits for nothing more.
  Effects abandon();

  /// `running` until no attempt is left and all checkpoints are written.
  StudyState state() const;

  /// Why it starts no more trials, once that is so.
  std::optional<StudyState> winding_up() const { return winding_up_; }

  /// Whether the trial will be told to leave at its next report, whatever that holds.
  bool must_stop(int trial) const;

  /// The id that a live trial's next event::Saved gives to the state that it has saved.
  CheckpointId next_checkpoint(int trial) const;

  bool holds_gpus(int trial) const { return live_.contains(trial) && unplaced_ != trial; }

  /// How many trials are yet to be made, and what the next of them "waits for".
  std::size_t trials_to_come() const;
  std::string why_none_starts() const;

  const std::vector<TrialRecord>& trials() const { return trials_; }
  const PlanSpec& spec() const { return spec_; }
  const CheckpointLedger& checkpoints() const { return ledger_; }
  const Resources& request_of(int trial) const { return live_.at(trial).resources; }
  std::vector<GpuId> gpus_avoided_by(int trial) const { return suspects_.avoided_by(trial); }

 private:
  static constexpr const char* kHeldReason = "waits for the policy to let it go on";
  static constexpr const char* kTurnReason = "waits for its turn";

  struct Attempt {
    int number = 0;
    Resources resources;
    std::vector<GpuId> gpus;
    AttemptClock clock;
    Seconds persisted_at{};
    bool has_reported = false;
    std::optional<TrialState> leaving_as;
    bool has_returned = false;  ///< Its next save is the trial's final state.

    /// It has delivered all that it owes, however its processes now end.
    bool dismissed = false;

    // About the report that waits for an answer.
    Report report;
    std::optional<Ruling> ruling;
    bool must_restore = false;
    bool parked = false;  ///< It is held, and keeps its ranks.
    bool woken = false;
    bool saved = false;
    bool for_disk = false;
  };

  void handle(TrialRecord& trial, Attempt& attempt, const event::Waiting& waiting);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Placed& placed);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Reported& reported);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Returned& returned);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Saved& saved);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Exited& exited);

  bool checkpoint_is_due(const TrialRecord& trial, const Attempt& attempt) const;
  void rule_on(TrialRecord& trial, Attempt& attempt);
  void carry_out_ruling(TrialRecord& trial, Attempt& attempt);
  void answer(TrialRecord& trial, Attempt& attempt);
  void order(TrialRecord& trial, Attempt& attempt, decltype(Action::what) what);
  void clone(TrialRecord& trial, Clone ruling);
  void rewind(TrialRecord& trial);
  void fail(TrialRecord& trial, const Attempt& attempt, const Failure& failure);
  bool is_free_of_charge(TrialRecord& trial, const Attempt& attempt, const Failure& failure);
  void refund(TrialRecord& trial);
  void retry(TrialRecord& trial);
  void close(TrialRecord& trial, TrialState state);
  void undo_closing(TrialRecord& trial);
  void finish(TrialRecord& trial, TrialState state);

  static void park(TrialRecord& trial, Attempt& attempt);
  void unpark_to_leave(TrialRecord& trial, Attempt& attempt, TrialState state);
  void wake_held();
  void wake(Wakeup wakeup);
  void evict_parked();
  void set_held(TrialRecord& trial, bool held);
  bool at_rest() const;

  void tell_searcher(const TrialRecord& trial);
  bool has_room() const;
  bool disk_lags() const;
  bool at_max_concurrent() const;
  void ask_to_leave(TrialRecord& trial, Attempt& attempt, TrialState state);
  void begin_winding_up(StudyState why);
  Effects conclude();
  void request_next();
  std::optional<int> take_next_trial();
  bool has_unstarted_trials() const;
  bool someone_waits() const;

  PlanSpec spec_;
  Topology node_;                     ///< Any one of them.
  std::int64_t gpus_;                 ///< Of all nodes,
  std::optional<std::int64_t> cpus_;  ///< if that is known.
  std::unique_ptr<Policy> policy_;
  ConfigSource configs_;
  Resources least_request_;
  std::vector<TrialRecord> trials_;
  int exploits_;
  Effects decisions_;
  CheckpointLedger ledger_;
  EarlyFailures early_failures_;
  GpuSuspects suspects_{gpus_};
  std::map<int, Attempt> live_;
  std::optional<int> unplaced_;  ///< The live trial that has no resources yet.
  std::deque<int> ready_;        ///< These go before new trials,
  std::deque<int> yielded_;      ///< and these after them.
  std::set<int> held_;
  std::set<int> stopped_by_user_;  ///< These train no more, though they may still complete.
  std::map<int, double> recalled_steps_;
  bool exhausted_ = false;
  Seconds now_{};
  std::optional<StudyState> winding_up_;
  bool abandoned_ = false;
};

}  // namespace corral::detail
