#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "scheduler/placement/headroom.h"
#include "scheduler/sharing/run_claim.h"
#include "tuning/packing/packing.h"
#include "tuning/plan/attempt_state.h"
#include "tuning/plan/checkpoint_ledger.h"
#include "tuning/plan/early_failures.h"
#include "tuning/plan/from_study.h"
#include "tuning/plan/gpu_suspects.h"
#include "tuning/plan/machine_faults.h"
#include "tuning/plan/open_round.h"

namespace corral::detail {

/// Makes every decision of a study: events go in, and effects come out. It does no I/O and reads no
/// clock. Every `now` counts from the start of the run.
///
/// It keeps one request for resources open at a time, and makes the next when that one is placed.
/// So as many trials run as fit, in order. If the searcher or the policy chooses by results, it
/// also waits until there is room, so that the choice uses as many results as it can.
class Plan {
 public:
  /// `study` must be valid, and `abilities` those of its kind of trial.
  Plan(Study study, Abilities abilities, const Nodes& nodes, Records earlier = {});

  /// Makes each request without waiting for room, so that a dry run learns what it would wait for.
  void ignore_headroom() { headroom_ = Headroom(); }

  /// Takes each trial that an earlier run left unfinished back to its latest checkpoint.
  Effects reopen(bool retry_failed);

  /// Shows the policy a report of an earlier run. Give all that are not superseded, in order.
  void recall(const ReportRecord& stored);

  /// The first event, which may be a Tick, starts the study. An event about an attempt is ignored
  /// if that is over, or is in a phase that has no use for it. Throws what the policy throws.
  Effects on(const Event& event, Seconds now);

  /// `running` until no attempt is left and all checkpoints are written.
  StudyState state() const;

  /// Why it starts no more trials, once that is so.
  std::optional<StudyState> winding_up() const { return winding_up_; }

  /// Why the study cannot go on, if it winds up as `died`.
  const std::string& fault() const { return fault_; }

  /// Whether the trial will be told to leave at its next report, whatever that holds.
  bool must_stop(int trial) const;

  /// Whether a trial is being made ready to start, and is not known to lack resources.
  bool is_preparing_a_start() const;

  bool holds_gpus(int trial) const { return live_.contains(trial) && unplaced_ != trial; }

  /// How many trials are yet to be made, and what the next of them "waits for".
  std::size_t trials_to_come() const;
  std::string why_none_starts() const;

  /// The configs that have trials, and those that are settled and are due to get some.
  std::size_t configs_promised() const;

  /// How many GPUs the study could use now, for the other runs on its node.
  RunDemand demand() const;

  const Packing& packing() const { return packing_; }
  const Study& study() const { return study_; }
  const Abilities& abilities() const { return abilities_; }
  const Objective& objective() const { return objective_; }
  const std::vector<TrialRecord>& trials() const { return trials_; }

  /// Whether the checkpoint is still to be written, or an unfinished trial would start from it.
  bool needs_soon(CheckpointId id) const { return ledger_.is_needed_soon(trials_, id); }

 private:
  using Line = TrialQueue::Line;
  using Phase = AttemptState::Phase;
  using Purpose = AttemptState::Purpose;

  // Events about the study.
  void handle(const event::OfAttempt& event);
  void handle(const event::Stored& stored);
  void handle(const event::Loaded& loaded);
  void handle(const event::Lost& lost);
  void handle(const event::Suggested& suggested);
  void handle(const event::StopTrial& stop);
  void handle(const event::Steer& steer);
  void handle(const event::WindUp& wind_up);
  void handle(const event::Abandon& abandon);
  void handle(const event::Tick& tick);
  void begin_winding_up(StudyState why);
  void halt(std::string fault);

  // Which trial runs next.
  void request_next();
  void request(TrialRecord& trial);
  Resources request_of(const TrialRecord& trial) const;
  bool has_room() const;
  bool disk_lags() const;
  bool at_max_concurrent() const;
  bool has_unstarted_trials() const;
  bool someone_waits() const;

  // An attempt, from its start to its exit.
  static void handle(TrialRecord& trial, AttemptState& attempt, const event::Waiting& waiting);
  void handle(TrialRecord& trial, AttemptState& attempt, const event::Placed& placed);
  void handle(TrialRecord& trial, AttemptState& attempt, const event::Reported& reported);
  void handle(TrialRecord& trial, AttemptState& attempt, const event::Returned& returned);
  void handle(TrialRecord& trial, AttemptState& attempt, const event::Saved& saved);
  static void handle(TrialRecord& trial, AttemptState& attempt, const event::Recalled& recalled);
  void handle(TrialRecord& trial, AttemptState& attempt, const event::Exited& exited);
  bool checkpoint_is_due(const TrialRecord& trial, const AttemptState& attempt) const;
  void save(TrialRecord& trial, AttemptState& attempt, Purpose purpose);
  const Ruling& ask_policy(AttemptState& attempt);
  Ruling ruling_on(const Report& report);
  void follow_ruling(TrialRecord& trial, AttemptState& attempt);
  bool postpone(TrialRecord& trial, AttemptState& attempt);
  void note_end_of_training(const TrialRecord& trial);
  void answer(TrialRecord& trial, AttemptState& attempt);
  void load(TrialRecord& trial, AttemptState& attempt);
  void train_from(TrialRecord& trial, AttemptState& attempt, std::optional<CheckpointId> loaded);
  void ask_to_leave(TrialRecord& trial, AttemptState& attempt, TrialState state);
  void leave(TrialRecord& trial, AttemptState& attempt, TrialState state);
  void kill(TrialRecord& trial, AttemptState& attempt, Failure cause);
  void act(const TrialRecord& trial, AttemptState& attempt, auto what);
  std::vector<int> trials_in(std::initializer_list<Phase> phases) const;

  // Sharing GPUs, among trials and with other runs.
  void shrink(TrialRecord& trial, AttemptState& attempt);
  void follow_packing();
  bool must_give_way(const AttemptState& attempt) const;

  // Trials that wait for the policy.
  void repeat_undone_rulings();
  void wake_held_trials();
  void open_round(const std::vector<Wakeup>& woken);
  void close_round_if_stored();
  void wake(const Wakeup& wakeup);
  bool at_rest() const;

  // A trial's record.
  void record_ruling(TrialRecord& trial, const Ruling& ruling);
  double& cleared(TrialRecord& trial);
  const CheckpointRecord& persist_donor(const Clone& clone);
  void clone(TrialRecord& trial, const Clone& clone);
  void rewind(TrialRecord& trial);
  void rewind_to_checkpoint(TrialRecord& trial);
  void queue(TrialRecord& trial, Line line);
  void fail(TrialRecord& trial, const AttemptState& attempt, const Failure& failure);
  bool is_free_of_charge(TrialRecord& trial, const AttemptState& attempt, const Failure& failure);
  void refund(TrialRecord& trial);
  void retry(TrialRecord& trial);
  void close(TrialRecord& trial, TrialState state);
  void finish_closing(const CheckpointEffects& stored);
  void undo_closing(TrialRecord& trial);
  void finish(TrialRecord& trial, TrialState state);
  void tell_searcher(const TrialRecord& trial);
  void persist(const TrialRecord& trial) { add(ledger_.persist(trials_, trial.id)); }
  void add(CheckpointEffects more);
  Trials policy_view(bool at_rest) const { return {policy_view_of(trials_, objective_), at_rest}; }

  Study study_;
  Abilities abilities_;
  Objective objective_;
  Topology node_;
  Headroom headroom_;
  std::size_t gpu_count_;
  Resources least_request_;
  std::unique_ptr<Policy> policy_;

  std::vector<TrialRecord> trials_;
  int exploits_ = 0;  ///< The number of the latest.
  TrialQueue queue_;
  std::map<int, AttemptState> live_;  ///< By trial.
  std::optional<int> unplaced_;       ///< The live trial that has no resources yet.
  std::set<int> stopped_by_user_;     ///< These train no more, though they may still complete.
  std::map<int, double> recalled_steps_;
  std::vector<Report> unjudged_;  ///< Reports of an earlier run whose rulings have been undone.
  OpenRound round_;
  CheckpointLedger ledger_;
  EarlyFailures early_failures_;
  GpuSuspects suspects_;
  MachineFaults machine_faults_;
  Packing packing_;
  std::optional<int> crowd_limit_;  ///< The latest that the executor has been given.
  Pausing pausing_;
  std::deque<Config> added_;  ///< The user's configs that the searcher has yet to be asked with.

  enum class Search : std::uint8_t { idle, asked, exhausted };
  Search search_ = Search::idle;
  std::optional<StudyState> winding_up_;
  std::string fault_;
  bool abandoned_ = false;

  // Of the event that is being handled.
  Seconds now_{};
  Effects effects_;
};

}  // namespace corral::detail
