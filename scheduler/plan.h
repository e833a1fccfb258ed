#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "corral/scheduler/checkpoint_ledger.h"
#include "corral/scheduler/decisions.h"
#include "corral/scheduler/early_failures.h"
#include "corral/scheduler/plan_spec.h"
#include "corral/scheduler/time_limits.h"
#include "corral/scheduler/topology/topology.h"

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
/// So as many trials run as fit, in order, and a config is drawn as late as it can be.
///
/// plan.cpp says which trial runs next and when the study ends. plan_attempts.cpp takes one attempt
/// from its placement to its exit.
class Plan {
 public:
  Plan(PlanSpec spec, Topology node, Records earlier = {});
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// Takes each trial that an earlier run left unfinished back to its latest checkpoint.
  Decisions reopen(bool retry_failed);

  Decisions begin();

  /// Ignores an event about an attempt that is over.
  Decisions on(AttemptId id, const Event& event, Seconds now);

  /// A checkpoint has reached the disk.
  Decisions stored(CheckpointId checkpoint);

  /// The latest save of a trial that was to start from it cannot be read. It goes back further.
  Decisions lost(int trial);

  /// Applies the time limits.
  Decisions tick(Seconds now);

  /// Starts nothing more, and has every trial save and leave at its next report.
  Decisions wind_up(StudyState why, Seconds now);

  /// Records that every attempt has been killed, and waits for nothing more.
  Decisions abandon();

  /// `running` until no attempt is left and all checkpoints are written.
  StudyState state() const;

  /// Why it starts no more trials, once that is so.
  std::optional<StudyState> winding_up() const { return winding_up_; }

  const std::vector<TrialRecord>& trials() const { return trials_; }
  const CheckpointLedger& checkpoints() const { return ledger_; }
  const Resources& request_of(int trial) const { return live_.at(trial).resources; }

 private:
  struct Attempt {
    int number = 0;
    Resources resources;
    AttemptClock clock;
    Seconds persisted_at{};
    bool has_reported = false;
    std::optional<TrialState> leaving_as;

    /// It has delivered all that it owes, however its processes now end.
    bool dismissed = false;

    // About the report that waits for an answer.
    std::optional<Ruling> ruling;
    bool saved = false;
    bool for_disk = false;
  };

  void handle(TrialRecord& trial, Attempt& attempt, const event::Waiting& waiting);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Placed& placed);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Reported& reported);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Saved& saved);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Exited& exited);

  bool checkpoint_is_due(const TrialRecord& trial, const Attempt& attempt) const;
  void rule_on(TrialRecord& trial, Attempt& attempt);
  void answer(TrialRecord& trial, Attempt& attempt);
  void order(TrialRecord& trial, Attempt& attempt, decltype(Action::what) what);
  void clone(TrialRecord& trial, Ruling::Clone ruling);
  void rewind(TrialRecord& trial);
  void fail(TrialRecord& trial, const Failure& failure);
  void close(TrialRecord& trial, TrialState state);
  void finish(TrialRecord& trial, TrialState state);

  void begin_winding_up(StudyState why);
  Decisions conclude();
  void request_next();
  std::optional<int> take_next_trial();
  bool has_unstarted_trials() const;
  bool someone_waits() const;

  PlanSpec spec_;
  Topology node_;
  std::unique_ptr<Policy> policy_;
  std::vector<TrialRecord> trials_;
  int exploits_;
  Decisions decisions_;
  CheckpointLedger ledger_;
  EarlyFailures early_failures_;
  std::map<int, Attempt> live_;
  std::optional<int> unplaced_;  ///< The live trial that has no resources yet.
  std::deque<int> ready_;        ///< These go before new trials,
  std::deque<int> yielded_;      ///< and these after them.
  Seconds now_{};
  std::optional<StudyState> winding_up_;
  bool abandoned_ = false;
};

}  // namespace corral::detail
