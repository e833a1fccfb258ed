#include <utility>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "tuning/plan/plan.h"

namespace corral::detail {
namespace {

constexpr std::chrono::minutes kDefaultCheckpointPeriod{5};

/// So that a config that itself breaks GPUs does not go on through all of a large allocation.
constexpr int kMostFreeRetries = 4;

template <class... Kinds>
bool is_any_of(const auto& variant) {
  return (std::holds_alternative<Kinds>(variant) || ...);
}

}  // namespace

void Plan::handle(TrialRecord& trial, Attempt& /*attempt*/, const event::Waiting& waiting) {
  if (unplaced_ == trial.id) trial.waiting_for = waiting.reason;
}

void Plan::handle(TrialRecord& trial, Attempt& attempt, const event::Placed& placed) {
  unplaced_.reset();
  trial.state = TrialState::running;
  trial.attempts = attempt.number;
  trial.gpus = placed.gpus;
  trial.node = placed.node;
  attempt.gpus = placed.gpu_ids;
  decisions_.placed = trial.id;
  trial.waiting_for.clear();
  attempt.persisted_at = now_;
  attempt.clock.start(now_);
}

void Plan::handle(TrialRecord& trial, Attempt& attempt, const event::Reported& reported) {
  if (attempt.dismissed) return;
  early_failures_.succeeded();
  trial.run_time += attempt.clock.stop(now_);
  // Not sooner: a command that resumes itself may find that it has nothing left to report.
  if (!std::exchange(attempt.has_reported, true) && !spec_.can_save) rewind(trial);
  const Objective& objective = spec_.objective;
  if (trial.iterations == 0 && !objective.step(1, reported.metrics)) {
    const std::string cause =
        fmt::format("its first report has no '{}', which is the study's unit; it has: {}",
                    objective.unit, join(keys_of(reported.metrics)));
    order(trial, attempt, action::Kill{{cause, Failure::Kind::final}});
    return;
  }
  const double previous_step = trial.step;
  advance(trial, reported.metrics, objective, spec_.stop);
  suspects_.advanced(trial.id, attempt.gpus, trial.iterations);
  decisions_.report = {attempt.number, trial.position(), reported.metrics, reported.worked};
  attempt.report = {trial.id,
                    trial.iterations,
                    trial.step,
                    previous_step,
                    objective.cost(trial.metrics),
                    trial.step <= trial.cleared};
  policy_->observe(attempt.report);
  if (reported.last || is_met(spec_.stop, objective, trial))
    attempt.leaving_as = TrialState::completed;

  attempt.ruling.reset();
  attempt.woken = false;
  attempt.saved = false;
  attempt.for_disk = checkpoint_is_due(trial, attempt);
  attempt.for_disk ? order(trial, attempt, action::Save{}) : rule_on(trial, attempt);
}

void Plan::handle(TrialRecord& trial, Attempt& attempt, const event::Returned& returned) {
  for (const auto& [name, value] : returned.metrics) trial.metrics[name] = value;
  early_failures_.succeeded();
  trial.run_time += attempt.clock.stop(now_);
  attempt.leaving_as = TrialState::completed;
  attempt.ruling.emplace();
  attempt.for_disk = true;
  attempt.has_returned = true;
  // Even if its last report has a checkpoint, since the trainable may have changed its state since.
  order(trial, attempt, action::Save{});
}

void Plan::handle(TrialRecord& trial, Attempt& attempt, const event::Saved& saved) {
  trial.run_time += attempt.clock.stop(now_);
  attempt.saved = true;
  // A trainable that saves nothing may still have state. Unless the study asks for checkpoints, it
  // must then start over rather than go on from here with a fresh object.
  const bool wants_record = policy_->uses_checkpoints() || spec_.checkpoint.every.value_or(0) > 0;
  // One that was restored, and has returned before tracking anything, keeps its checkpoint.
  const bool keeps_earlier = attempt.has_returned && trial.current_checkpoint() != nullptr;
  if (!saved.empty || (wants_record && !keeps_earlier)) {
    ledger_.add(trial,
                {next_checkpoint(trial.id), trial,
                 saved.empty ? CheckpointRecord::Place::nowhere : CheckpointRecord::Place::memory});
  }
  if (attempt.for_disk) {
    ledger_.persist(trial);
    attempt.persisted_at = now_;
  }
  attempt.ruling ? carry_out_ruling(trial, attempt) : rule_on(trial, attempt);
}

void Plan::handle(TrialRecord& trial, Attempt& attempt, const event::Exited& exited) {
  trial.run_time += attempt.clock.stop(now_);
  const Attempt gone = std::move(live_.extract(trial.id).mapped());
  decisions_.ended.push_back({trial.id, gone.number});
  if (unplaced_ == trial.id) unplaced_.reset();
  trial.waiting_for.clear();
  if (!exited.failure) {
    const bool completed = gone.leaving_as.value_or(TrialState::completed) == TrialState::completed;
    suspects_.ended_well(trial.id, gone.gpus, completed);
  }
  if (trial.finished()) return;
  const bool owes_nothing =
      (gone.dismissed && gone.leaving_as != TrialState::completed) || gone.parked;
  if (trial.closing_as) {
    trial.state = TrialState::paused;
    trial.waiting_for = "waits for its last checkpoint to reach the disk";
  } else if (!owes_nothing && !exited.failure) {
    early_failures_.succeeded();
    finish(trial, TrialState::completed);
  } else if (stopped_by_user_.contains(trial.id)) {
    trial.state = TrialState::paused;
    ledger_.persist(trial);
    close(trial, TrialState::stopped);
  } else if (!owes_nothing && !winding_up_) {
    fail(trial, gone, *exited.failure);
  } else {
    // The signal that stops a study often reaches its ranks too, so no death counts by then.
    trial.state = trial.attempts == 0 ? TrialState::pending : TrialState::paused;
    if (spec_.can_save) rewind(trial);
    ledger_.persist(trial);
    if (!winding_up_) trial.waiting_for = trial.held ? kHeldReason : kTurnReason;
    if (!trial.held) (gone.woken ? ready_ : yielded_).push_back(trial.id);
  }
}

bool Plan::checkpoint_is_due(const TrialRecord& trial, const Attempt& attempt) const {
  if (!spec_.can_save) return false;
  if (attempt.leaving_as) return true;
  const bool at_peak = trial.peak && trial.peak->exploit == trial.exploit &&
                       trial.peak->iteration == trial.iterations;
  if (at_peak && spec_.objective.judge_by == JudgeBy::best) return true;
  const std::optional<std::int64_t>& every = spec_.checkpoint.every;
  if (!every) return now_ - attempt.persisted_at >= kDefaultCheckpointPeriod;
  return *every > 0 && trial.iterations % *every == 0;
}

void Plan::rule_on(TrialRecord& trial, Attempt& attempt) {
  using Next = Ruling::Next;
  Ruling& ruling = attempt.ruling.emplace(
      attempt.leaving_as ? Ruling()
                         : policy_->judge(attempt.report,
                                          Trials(policy_view_of(trials_, spec_.objective), false)));
  const bool pauses = ruling.next == Next::yield || ruling.next == Next::hold;
  if ((pauses || ruling.save || ruling.clone) && !policy_->uses_checkpoints())
    throw Error(
        "the policy pauses, saves or clones a trial, so its uses_checkpoints() must be true");
  if (ruling.next == Next::stop) {
    attempt.leaving_as = TrialState::stopped;
    ruling.clone.reset();
  } else if (!attempt.leaving_as &&
             (winding_up_ || (ruling.next == Next::yield && someone_waits()))) {
    attempt.leaving_as = TrialState::paused;
  }

  const bool needs_own_state = ruling.clone
                                   ? ruling.clone->source == trial.id
                                   : ruling.save || ruling.next == Next::hold || attempt.leaving_as;
  if (spec_.can_save && !attempt.saved && needs_own_state) {
    attempt.for_disk = attempt.leaving_as || !spec_.checkpoint.every;
    order(trial, attempt, action::Save{});
  } else {
    carry_out_ruling(trial, attempt);
  }
}

void Plan::carry_out_ruling(TrialRecord& trial, Attempt& attempt) {
  const Ruling ruling = attempt.ruling.value_or(Ruling());
  attempt.must_restore = ruling.clone.has_value();
  if (ruling.clone) clone(trial, *ruling.clone);
  if (ruling.next == Ruling::Next::hold) set_held(trial, true);
  if (ruling.next < Ruling::Next::hold) trial.cleared = std::max(trial.cleared, trial.step);
  trial.held && !attempt.leaving_as ? park(trial, attempt) : answer(trial, attempt);
}

void Plan::answer(TrialRecord& trial, Attempt& attempt) {
  const bool restores = std::exchange(attempt.must_restore, false);
  const bool resized = restores && request_for(spec_, node_, trial.config) != attempt.resources;
  if ((winding_up_ || resized) && !attempt.leaving_as) attempt.leaving_as = TrialState::paused;
  if (attempt.leaving_as) {
    order(trial, attempt, action::Leave{attempt.leaving_as == TrialState::completed});
    ledger_.persist(trial);
    trial.failure.reset();
    // What a command saves, it saves after its last report. So its exit still counts.
    const bool awaits_exit = !spec_.can_save && attempt.leaving_as == TrialState::completed;
    if (attempt.leaving_as != TrialState::paused && !awaits_exit) close(trial, *attempt.leaving_as);
  } else if (restores) {
    order(trial, attempt, action::Restore{});
  } else {
    order(trial, attempt, action::Continue{});
  }
}

void Plan::order(TrialRecord& trial, Attempt& attempt, decltype(Action::what) what) {
  using namespace action;
  if (is_any_of<Continue, Save, Restore>(what)) attempt.clock.start(now_);
  if (is_any_of<Save>(what) && must_stop(trial.id)) attempt.clock.wind_up(spec_.timeout, now_);
  if (is_any_of<Leave, Terminate>(what)) {
    attempt.dismissed = true;
    trial.run_time += attempt.clock.stop(now_);
  }
  decisions_.changed_trials.insert(trial.id);
  decisions_.actions.push_back({{trial.id, attempt.number}, std::move(what)});
}

void Plan::clone(TrialRecord& trial, Clone ruling) {
  if (!Trials(policy_view_of(trials_, spec_.objective), false).saved_cost(ruling.source))
    throw Error(
        fmt::format("the policy clones trial {}, which has no saved_cost()", ruling.source));
  TrialRecord& donor = trials_[ruling.source];
  // The decision outlives the driver only if the donor's checkpoint does.
  ledger_.persist(donor);
  CheckpointRecord save = donor.checkpoints.back();
  decisions_.exploits.push_back(
      {++exploits_, trial.id, trial.iterations, save, ruling.config, trial.config});
  save.state.exploit = exploits_;
  save.state.config = std::move(ruling.config);
  save.state.metrics.clear();
  save.state.peak = trial.peak;
  save.state.last.reset();
  save.state.gain.reset();
  static_cast<TrainingState&>(trial) = save.state;
  trial.cleared = trial.step;
  ledger_.add(trial, std::move(save));
  decisions_.changed_trials.insert(trial.id);
}

/// Takes the trial back to its latest save, where its next attempt will begin.
void Plan::rewind(TrialRecord& trial) {
  TrainingState earlier =
      trial.checkpoints.empty() ? TrainingState() : trial.checkpoints.back().state;
  // Only an exploit that is undone takes the config back: a resume may have changed it since.
  if (trial.checkpoints.empty() || earlier.exploit == trial.exploit) earlier.config = trial.config;
  const CheckpointId before = trial.position();
  static_cast<TrainingState&>(trial) = std::move(earlier);
  if (trial.position() == before) return;
  set_held(trial, false);
  decisions_.rewinds.push_back(trial.position());
  decisions_.changed_trials.insert(trial.id);
}

void Plan::fail(TrialRecord& trial, const Attempt& attempt, const Failure& failure) {
  if (!is_free_of_charge(trial, attempt, failure)) ++trial.failures;
  ledger_.persist(trial);
  trial.failure = failure;
  if (failure.kind >= Failure::Kind::final || trial.failures > spec_.max_failures) {
    finish(trial, TrialState::failed);
    if (early_failures_.failed(trial, failure.message)) begin_winding_up(StudyState::gave_up);
    return;
  }
  retry(trial);
}

/// Also refunds the earlier failures that this one puts down to a GPU.
bool Plan::is_free_of_charge(TrialRecord& trial, const Attempt& attempt, const Failure& failure) {
  using Kind = Failure::Kind;
  if (failure.kind == Kind::node_lost) return true;
  bool blames_gpu = failure.kind == Kind::hardware;
  if (failure.kind == Kind::ordinary) {
    // A command that has not reported in this attempt still has the last one's count.
    const std::int64_t reached = attempt.has_reported || spec_.can_save ? trial.iterations : 0;
    for (const int id : suspects_.failed(trial.id, attempt.gpus, reached, failure.hints_at_gpu)) {
      if (id != trial.id) refund(trials_[id]);
      blames_gpu = blames_gpu || id == trial.id;
    }
  }
  if (!blames_gpu || trial.free_retries >= kMostFreeRetries) return false;
  ++trial.free_retries;
  return true;
}

/// Gives back the retry that the trial's last failure cost, even if it has failed for good by it.
void Plan::refund(TrialRecord& trial) {
  const bool is_over = trial.finished() && (trial.state != TrialState::failed || !trial.failure ||
                                            trial.failure->kind != Failure::Kind::ordinary);
  if (is_over || trial.failures == 0 || trial.free_retries >= kMostFreeRetries) return;
  ++trial.free_retries;
  --trial.failures;
  decisions_.changed_trials.insert(trial.id);
  if (!trial.finished()) return;
  retry(trial);
  tell_searcher(trial);
}

void Plan::retry(TrialRecord& trial) {
  trial.state = TrialState::pending;
  trial.waiting_for = kTurnReason;
  if (spec_.can_save) rewind(trial);
  ready_.push_back(trial.id);
}

/// Finishes the trial, as soon as its last checkpoint is safe.
void Plan::close(TrialRecord& trial, TrialState state) {
  const CheckpointRecord* last = trial.current_checkpoint();
  if (last == nullptr || last->durable()) {
    finish(trial, state);
  } else {
    trial.closing_as = state;
    tell_searcher(trial);
  }
}

/// The last checkpoint of a closing trial will never be safe. One that has completed is owed its
/// final state, so it trains that stretch again, unless the user has stopped it.
void Plan::undo_closing(TrialRecord& trial) {
  if (std::exchange(trial.closing_as, std::nullopt) == TrialState::stopped ||
      stopped_by_user_.contains(trial.id)) {
    finish(trial, TrialState::stopped);
    return;
  }
  if (const auto live = live_.find(trial.id); live != live_.end()) {
    live->second.leaving_as = TrialState::paused;
    live->second.woken = true;
  } else {
    rewind(trial);
    trial.waiting_for = kTurnReason;
    ready_.push_back(trial.id);
  }
  tell_searcher(trial);
  decisions_.changed_trials.insert(trial.id);
}

void Plan::finish(TrialRecord& trial, TrialState state) {
  trial.state = state;
  trial.closing_as.reset();
  trial.waiting_for.clear();
  if (state != TrialState::failed) trial.failure.reset();
  set_held(trial, false);
  tell_searcher(trial);
  ledger_.prune(trial);
  decisions_.changed_trials.insert(trial.id);
}

}  // namespace corral::detail
