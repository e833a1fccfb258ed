#include "tuning/plan/plan.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "tuning/plan/ranking.h"
#include "tuning/plan/stop_rules.h"

namespace corral::detail {
namespace {

constexpr std::chrono::minutes kDefaultCheckpointPeriod{5};

/// No trial starts while more than this many that have left still wait for the disk.
constexpr std::size_t kLongestBacklog = 8;

/// Bounds the harm of a config that itself breaks GPUs, which could otherwise visit all of them.
constexpr int kMostFreeRetries = 4;

/// Whether the attempt might not have failed with its GPU to itself.
bool is_crowded_out(const AttemptState& attempt, const Failure& failure) {
  return failure.kind == Failure::Kind::out_of_memory && shares_gpu(attempt.resources);
}

}  // namespace

Plan::Plan(Study study, Abilities abilities, const Nodes& nodes, Records earlier)
    : study_(std::move(study)),
      abilities_(abilities),
      objective_(objective_of(study_)),
      node_(nodes.at(0)),
      headroom_(nodes),
      gpu_count_(count_gpus(nodes)),
      least_request_(std::ranges::min(possible_requests(study_, node_), {}, &Resources::gpus)),
      policy_(make_policy(study_)),
      trials_(std::move(earlier.trials)),
      ledger_(trials_, objective_, study_.checkpoint.keep),
      early_failures_(study_.give_up_after * study_.repeats),
      suspects_(static_cast<std::int64_t>(gpu_count_)),
      packing_(study_, nodes),
      pausing_(abilities.checkpoints ? Pausing::untried : Pausing::impossible) {}

Effects Plan::reopen(bool retry_failed) {
  std::vector<int> ready;
  for (TrialRecord& trial : trials_) {
    tell_searcher(trial);
    const bool retried = retry_failed && trial.state == TrialState::failed;
    if (trial.finished() && !retried) continue;
    if (retried) {
      trial.failures = 0;
      trial.run_time = {};
    }
    trial.state = trial.checkpoints.empty() ? TrialState::pending : TrialState::paused;
    trial.failure.reset();
    queue(trial, trial.held ? Line::held : Line::first);
    rewind(trial);
    if (abilities_.checkpoints && !trial.metrics.empty() &&
        is_met(study_.stop, objective_, trial)) {
      finish(trial, TrialState::completed);  // The resume has changed the stop rules.
    } else if (!trial.held) {
      ready.push_back(trial.id);
    }
  }
  // An exploit that is made again gets its old number, on which the policy's draws may depend.
  for (const TrialRecord& trial : trials_) exploits_ = std::max(exploits_, trial.exploit);
  // Trials that take turns keep doing so. Others go on in the order in which they began.
  if (policy_->uses_checkpoints())
    std::ranges::stable_sort(ready, {}, [&](int id) { return trials_[id].iterations; });
  for (const int id : ready) queue(trials_[id], Line::first);
  return std::exchange(effects_, {});
}

void Plan::recall(const ReportRecord& stored) {
  const CheckpointId& position = stored.position;
  double& step = recalled_steps_[position.trial];
  const double previous =
      std::exchange(step, objective_.step(position.iteration, stored.metrics).value_or(step));
  const Report report{
      position.trial, position.iteration, step,          previous, objective_.cost(stored.metrics),
      false,          stored.config,      stored.metrics};
  policy_->observe(report);
  const TrialRecord& trial = trials_[position.trial];
  if (abilities_.checkpoints && !trial.finished() && !trial.held && position == trial.position() &&
      step > trial.cleared)
    unjudged_.push_back(report);
}

Effects Plan::on(const Event& event, Seconds now) {
  now_ = now;
  repeat_undone_rulings();
  std::visit([this](const auto& happened) { this->handle(happened); }, event);
  close_round_if_stored();
  wake_held_trials();
  follow_packing();
  request_next();
  // A held trial keeps its ranks until they are needed, so that an early wake-up costs no restart.
  if (queue_.front(Line::held)) {
    for (const int id : trials_in({Phase::held})) {
      if (someone_waits() || live_.at(id).give_way_at)
        leave(trials_[id], live_.at(id), TrialState::paused);
    }
  }
  return std::exchange(effects_, {});
}

StudyState Plan::state() const {
  if (!abandoned_ && (!live_.empty() || ledger_.trials_writing() > 0)) return StudyState::running;
  if (!winding_up_ && (search_ == Search::asked || queue_.front(Line::first)))
    return StudyState::running;
  const bool work_is_left =
      has_unstarted_trials() || !std::ranges::all_of(trials_, &TrialRecord::finished);
  if (work_is_left && winding_up_) return *winding_up_;
  return search_ == Search::exhausted ? StudyState::exhausted : StudyState::finished;
}

bool Plan::must_stop(int trial) const {
  return winding_up_ || !live_.contains(trial) || stopped_by_user_.contains(trial);
}

bool Plan::is_preparing_a_start() const {
  return search_ == Search::asked || (unplaced_ && trials_[*unplaced_].waiting_for.empty());
}

std::size_t Plan::trials_to_come() const {
  if (search_ == Search::exhausted) return 0;
  return std::max<std::ptrdiff_t>(trial_count(study_) - std::ssize(trials_), 0);
}

std::size_t Plan::configs_promised() const {
  return (trials_.size() / study_.repeats) + added_.size() + (search_ == Search::asked ? 1 : 0);
}

RunDemand Plan::demand() const {
  RunDemand demand{
      .name = study_.name, .group_size = std::max(least_request_.gpus, 1), .pausing = pausing_};
  for (const auto& [id, attempt] : live_) {
    for (const GpuId& gpu : attempt.gpus) demand.trials[gpu.uuid].push_back(id);
  }
  demand.gpus = static_cast<int>(demand.trials.size());
  if (winding_up_) return demand;
  std::size_t waiting = queue_.size(Line::first) + queue_.size(Line::last) + trials_to_come();
  std::size_t running = live_.size();
  Headroom room = headroom_;
  if (unplaced_) {
    ++waiting;
    --running;
    if (live_.at(*unplaced_).phase != Phase::loading)
      room.give_back(live_.at(*unplaced_).resources);
  }
  const std::size_t most = study_.max_concurrent.value_or(trial_count(study_));
  for (; waiting > 0 && running < most && least_request_.gpus > 0 &&
         std::cmp_less(demand.gpus, gpu_count_) && room.fits_on_host(least_request_);
       --waiting, ++running) {
    room.take(least_request_);
    demand.gpus += least_request_.gpus;
  }
  return demand;
}

std::string Plan::why_none_starts() const {
  if (at_max_concurrent()) return "waits for a trial to end, by max_concurrent";
  if (disk_lags()) return "waits for checkpoints to reach the disk";
  if (search_ == Search::asked) return "waits for the searcher";
  if (unplaced_) return "waits behind trial " + std::to_string(*unplaced_);
  return least_request_.gpus > 0 ? "waits for a trial to free its GPUs"
                                 : "waits for a trial to free its CPUs";
}

/// Every action goes through here, and so through the attempt's table of transitions.
void Plan::act(const TrialRecord& trial, AttemptState& attempt, auto what) {
  const bool is_allowed = attempt.take_step(typeid(what));
  invariant(is_allowed, "an action suits its attempt's phase");
  if (attempt.phase == Phase::training || attempt.phase == Phase::saving) attempt.clock.start(now_);
  effects_.actions.push_back({{trial.id, attempt.number}, std::move(what)});
}

// Events about the study.

void Plan::handle(const event::OfAttempt& event) {
  const auto live = live_.find(event.attempt.trial);
  if (live == live_.end() || live->second.number != event.attempt.number) return;
  std::visit(
      [&](const auto& what) {
        if (!live->second.take_step(typeid(what))) return;
        effects_.changed_trials.insert(live->first);
        this->handle(trials_[live->first], live->second, what);
      },
      event.what);
  GpuSuspects::Verdict verdict = suspects_.take_verdict();
  effects_.to_set_aside = std::move(verdict.faulty);
  for (const int wronged : verdict.wronged) refund(trials_[wronged]);
}

void Plan::handle(const event::Stored& stored) {
  finish_closing(ledger_.mark_stored(trials_, stored.checkpoint));
}

void Plan::handle(const event::Loaded& loaded) {
  for (const int id : trials_in({Phase::loading, Phase::restoring})) {
    AttemptState& attempt = live_.at(id);
    if (attempt.checkpoint == loaded.checkpoint)
      train_from(trials_[id], attempt, loaded.checkpoint);
  }
}

void Plan::handle(const event::Lost& lost) {
  for (const TrialRecord& trial : trials_) {
    if (!trial.finished() && !trial.checkpoints.empty() &&
        trial.checkpoints.back().checkpoint == lost.checkpoint)
      effects_.set_back.push_back(trial.id);
  }
  add(ledger_.forget(trials_, lost.checkpoint));
  for (const int id : effects_.set_back) {
    if (trials_[id].closing_as) undo_closing(trials_[id]);
  }
  for (const int id : trials_in({Phase::loading, Phase::restoring})) {
    if (live_.at(id).checkpoint == lost.checkpoint) load(trials_[id], live_.at(id));
  }
}

void Plan::handle(const event::Suggested& suggested) {
  search_ = suggested.config || !added_.empty() ? Search::idle : Search::exhausted;
  if (!suggested.config || winding_up_) return;
  const int id = static_cast<int>(trials_.size());
  for (int repeat = 0; repeat < study_.repeats; ++repeat) {
    TrialRecord& made =
        trials_.emplace_back(TrialRecord{{.config = *suggested.config}, id + repeat});
    if (repeat > 0) queue(made, Line::first);
  }
  tell_searcher(trials_[id]);
  request(trials_[id]);
}

void Plan::handle(const event::StopTrial& stop) {
  if (stop.trial < 0 || stop.trial >= std::ssize(trials_)) return;
  TrialRecord& trial = trials_[stop.trial];
  if (trial.finished() || !stopped_by_user_.insert(trial.id).second || trial.closing_as) return;
  queue_.remove(trial);
  effects_.changed_trials.insert(trial.id);
  const auto live = live_.find(trial.id);
  if (live == live_.end()) {
    persist(trial);
    close(trial, TrialState::stopped);
  } else if (AttemptState& attempt = live->second; attempt.leaving_as != TrialState::completed) {
    attempt.leaving_as = TrialState::stopped;
    if (attempt.ruling) attempt.ruling.emplace();
    ask_to_leave(trial, attempt, TrialState::stopped);
  }
}

void Plan::handle(const event::Steer& steer) {
  const Steering& steering = *steer.steering;
  adopt_limits(study_, steering.study);
  study_.initial = steering.study.initial;
  added_.insert(added_.end(), steering.added.begin(), steering.added.end());
  if (search_ == Search::exhausted && !added_.empty()) search_ = Search::idle;
  gpu_count_ = count_gpus(steering.nodes);
  headroom_ = Headroom(steering.nodes);
  for (const auto& [id, attempt] : live_) {
    if (attempt.phase != Phase::loading) headroom_.take(attempt.resources);
  }
  effects_.steered = steer.steering;
}

void Plan::handle(const event::WindUp& wind_up) {
  if (wind_up.cause == event::WindUp::Cause::fault) {
    halt(wind_up.fault);
  } else {
    begin_winding_up(StudyState::interrupted);
  }
}

void Plan::handle(const event::Abandon& /*abandon*/) {
  winding_up_ = winding_up_.value_or(StudyState::interrupted);
  abandoned_ = true;
  while (!live_.empty()) {
    auto& [id, attempt] = *live_.begin();
    handle(trials_[id], attempt, event::Exited{Failure{"it was killed"}});
  }
}

void Plan::handle(const event::Tick& tick) {
  if (study_.timeout.study && tick.as_of > *study_.timeout.study)
    begin_winding_up(StudyState::timed_out);
  for (auto& [id, attempt] : live_) {
    if (auto cause = attempt.clock.overdue(study_.timeout, trials_[id], tick.as_of))
      kill(trials_[id], attempt, std::move(*cause));
  }
}

void Plan::begin_winding_up(StudyState why) {
  if (winding_up_) return;
  winding_up_ = why;
  for (auto next = live_.begin(); next != live_.end();) {
    auto& [id, attempt] = *next++;  // Asking it to leave may erase it.
    persist(trials_[id]);           // It may never come to its next report.
    ask_to_leave(trials_[id], attempt, TrialState::paused);
  }
}

void Plan::halt(std::string fault) {
  if (!winding_up_) fault_ = std::move(fault);
  begin_winding_up(StudyState::died);
}

// Which trial runs next.

void Plan::request_next() {
  if (!has_room()) return;
  if (const auto first = queue_.front(Line::first)) {
    request(trials_[*first]);
  } else if (trials_to_come() == 0) {
    if (const auto last = queue_.front(Line::last)) request(trials_[*last]);
  } else if (const auto* replay = std::get_if<Replay>(&study_.policy)) {
    handle(event::Suggested{replay->schedule[0].config});
  } else {
    search_ = Search::asked;
    if (learns_from_running_trials(study_)) {
      for (const auto& [id, attempt] : live_)
        effects_.to_tell.push_back(progress_of(objective_, trials_, id));
    }
    effects_.ask = static_cast<int>(trials_.size()) / study_.repeats;
    if (added_.empty()) return;
    effects_.ask_with = std::move(added_.front());
    added_.pop_front();
  }
}

void Plan::request(TrialRecord& trial) {
  queue_.remove(trial);
  unplaced_ = trial.id;
  early_failures_.started(trial.id);
  effects_.changed_trials.insert(trial.id);
  load(trial, live_[trial.id] = {.number = trial.attempts + 1});
}

Resources Plan::request_of(const TrialRecord& trial) const {
  return packing_.fit(request_for(study_, node_, trial.config), trial.id, trial.config);
}

/// Whether to ask for the resources of one more trial.
bool Plan::has_room() const {
  if (winding_up_ || unplaced_ || search_ == Search::asked || disk_lags() || at_max_concurrent())
    return false;
  const bool depends_on_results =
      !queue_.front(Line::first) && (learns(study_.search) || queue_.front(Line::held));
  if (!depends_on_results || live_.empty()) return true;
  if (crowd_limit_) return live_.size() < *crowd_limit_ * gpu_count_;
  return headroom_.fits(least_request_);
}

bool Plan::disk_lags() const { return ledger_.trials_writing() > live_.size() + kLongestBacklog; }

bool Plan::at_max_concurrent() const {
  return study_.max_concurrent && std::ssize(live_) >= *study_.max_concurrent;
}

bool Plan::has_unstarted_trials() const {
  return queue_.front(Line::first) || queue_.front(Line::last) || trials_to_come() > 0;
}

/// Whether some trial would run if another gave up its GPUs.
bool Plan::someone_waits() const {
  return !is_preparing_a_start() && (unplaced_ || has_unstarted_trials());
}

// An attempt, from its start to its exit.

void Plan::handle(TrialRecord& trial, AttemptState& /*attempt*/, const event::Waiting& waiting) {
  trial.waiting_for = waiting.reason;
}

void Plan::handle(TrialRecord& trial, AttemptState& attempt, const event::Placed& placed) {
  unplaced_.reset();
  trial.state = TrialState::running;
  trial.attempts = attempt.number;
  trial.gpus = numbers_of(placed.placement.gpus);
  trial.gpu_share = attempt.resources.gpu_share;
  trial.node = placed.placement.node;
  trial.waiting_for.clear();
  effects_.placed = trial.id;
  attempt.gpus = placed.placement.gpu_ids();
  attempt.persisted_at = attempt.placed_at = now_;
  packing_.placed(trial.id, attempt.resources, attempt.gpus, now_);
  if (attempt.phase == Phase::training) attempt.clock.start(now_);
}

void Plan::handle(TrialRecord& trial, AttemptState& attempt, const event::Reported& reported) {
  early_failures_.succeeded();
  trial.run_time += attempt.clock.stop(now_);
  // A trial without checkpoints counts its iterations from 0 again. Its earlier reports stand until
  // now, because a command that resumes itself may find that it has nothing left to report.
  if (attempt.reports++ == 0 && !abilities_.checkpoints) rewind_to_checkpoint(trial);
  if (trial.iterations == 0 && !objective_.step(1, reported.metrics)) {
    kill(trial, attempt,
         {fmt::format("its first report has no '{}', which is the study's unit; it has: {}",
                      objective_.unit, join(keys_of(reported.metrics))),
          Failure::Kind::final});
    return;
  }
  const double previous_step = trial.step;
  advance(trial, reported.metrics, objective_, study_.stop);
  suspects_.advanced(trial.id, attempt.gpus, trial.iterations);
  effects_.report = {attempt.number, trial.position(), trial.metrics, reported.worked,
                     trial.config};
  attempt.report = {.trial = trial.id,
                    .iteration = trial.iterations,
                    .step = trial.step,
                    .previous_step = previous_step,
                    .cost = objective_.cost(trial.metrics),
                    .repeated = trial.step <= cleared(trial),
                    .config = trial.config,
                    .metrics = trial.metrics};
  policy_->observe(attempt.report);
  if (reported.went_on) {
    record_ruling(trial, Ruling());
    attempt.take_step(typeid(AttemptState::WentOn));
    attempt.clock.start(now_);
    return;
  }
  if (reported.last || is_met(study_.stop, objective_, trial))
    attempt.leaving_as = TrialState::completed;

  packing_.reported(trial.id, trial.metrics.contains(objective_.metric), reported.worked, now_);
  packing_.weighed(trial.id, trial.config, reported.footprint);
  if (packing_.can_shrink(trial.id) && !attempt.leaving_as && (unplaced_ || has_unstarted_trials()))
    shrink(trial, attempt);

  attempt.ruling.reset();
  attempt.next_line = Line::last;
  if (checkpoint_is_due(trial, attempt)) {
    save(trial, attempt, Purpose::disk);  // The policy rules afterwards, and may then clone it.
    return;
  }
  const Ruling& ruling = ask_policy(attempt);
  const bool needs_own_state =
      ruling.clone ? ruling.clone->source == trial.id
                   : ruling.save || ruling.next == Ruling::Next::hold || attempt.leaving_as;
  if (abilities_.checkpoints && (needs_own_state || packing_.wants_save(trial.id))) {
    const bool for_disk =
        attempt.leaving_as || !study_.checkpoint.every || abilities_.saves_itself();
    save(trial, attempt, for_disk ? Purpose::disk : Purpose::memory);
  } else {
    follow_ruling(trial, attempt);
  }
}

void Plan::handle(TrialRecord& trial, AttemptState& attempt, const event::Returned& returned) {
  for (const auto& [name, value] : returned.metrics) trial.metrics[name] = value;
  objective_.remember(trial, returned.metrics);
  note_end_of_training(trial);
  trial.run_time += attempt.clock.stop(now_);
  attempt.leaving_as = TrialState::completed;
  attempt.ruling.emplace();
  // Its last report may have a checkpoint, but the trainable may have changed its state since.
  save(trial, attempt, Purpose::final_state);
}

void Plan::handle(TrialRecord& trial, AttemptState& attempt, const event::Saved& saved) {
  using Place = CheckpointRecord::Place;
  trial.run_time += attempt.clock.stop(now_);
  if (saved.footprint) packing_.weighed(trial.id, trial.config, saved.footprint);
  if (!saved.empty) {
    pausing_ = Pausing::proven;
  } else if (!abilities_.saves_itself() && attempt.purpose != Purpose::final_state) {
    pausing_ = Pausing::impossible;
  }
  // A trainable that saves nothing may still have state. Unless the study asks for checkpoints, it
  // must then start over rather than go on from here with a fresh object.
  const bool wants_record = !abilities_.saves_itself() && (policy_->uses_checkpoints() ||
                                                           study_.checkpoint.every.value_or(0) > 0);
  // A trial that was restored, and has returned before tracking anything, keeps its checkpoint.
  const bool keeps_earlier =
      attempt.purpose == Purpose::final_state && trial.current_checkpoint() != nullptr;
  if (!saved.empty || (wants_record && !keeps_earlier)) {
    add(ledger_.add(trials_, trial.id,
                    {attempt.checkpoint, trial, saved.empty ? Place::nowhere : Place::memory}));
  }
  if (attempt.purpose != Purpose::memory) {
    persist(trial);
    attempt.persisted_at = now_;
  }
  if (!attempt.ruling) ask_policy(attempt);
  follow_ruling(trial, attempt);
}

void Plan::handle(TrialRecord& /*trial*/, AttemptState& attempt, const event::Recalled& recalled) {
  attempt.give_way_at =
      recalled.stay ? std::optional(attempt.placed_at + *recalled.stay) : std::nullopt;
}

void Plan::handle(TrialRecord& trial, AttemptState& attempt, const event::Exited& exited) {
  trial.run_time += attempt.clock.stop(now_);
  if (exited.failure && is_crowded_out(attempt, *exited.failure))
    packing_.ran_out_of_memory(trial.id);
  packing_.left(trial.id, trial.config, !exited.failure && attempt.leaving_as != TrialState::paused,
                now_);
  const AttemptState gone = std::move(live_.extract(trial.id).mapped());
  effects_.ended.push_back({trial.id, gone.number});
  effects_.changed_trials.insert(trial.id);
  if (gone.phase != Phase::loading) headroom_.give_back(gone.resources);
  if (unplaced_ == trial.id) unplaced_.reset();
  trial.waiting_for.clear();
  const bool completed = gone.leaving_as.value_or(TrialState::completed) == TrialState::completed;
  if (!exited.failure) suspects_.ended_well(trial.id, gone.gpus, completed);
  if (trial.finished()) return;
  const bool owes_nothing =
      (gone.phase == Phase::leaving && !completed) || gone.phase == Phase::held;
  if (trial.closing_as) {
    trial.state = TrialState::paused;
    trial.waiting_for = "waits for its last checkpoint to reach the disk";
  } else if (!owes_nothing && !exited.failure) {
    finish(trial, TrialState::completed);
    note_end_of_training(trial);
  } else if (stopped_by_user_.contains(trial.id)) {
    trial.state = TrialState::paused;
    persist(trial);
    close(trial, TrialState::stopped);
  } else if (!owes_nothing && !winding_up_) {
    fail(trial, gone, *exited.failure);
  } else {
    // The signal that stops a study often reaches its ranks too, so no death counts by then.
    trial.state = trial.attempts == 0 ? TrialState::pending : TrialState::paused;
    rewind(trial);
    persist(trial);
    queue(trial, trial.held ? Line::held : gone.next_line);
    if (winding_up_) trial.waiting_for.clear();
  }
}

/// A command that has reported nothing has most likely printed what corral does not understand.
void Plan::note_end_of_training(const TrialRecord& trial) {
  if (abilities_.waits_at_reports || trial.iterations > 0) {
    early_failures_.succeeded();
  } else if (early_failures_.was_silent(trial)) {
    begin_winding_up(StudyState::gave_up);
  }
}

bool Plan::checkpoint_is_due(const TrialRecord& trial, const AttemptState& attempt) const {
  if (!abilities_.checkpoints) return false;
  if (attempt.leaving_as || must_give_way(attempt)) return true;
  const bool at_peak = trial.peak && trial.peak->exploit == trial.exploit &&
                       trial.peak->iteration == trial.iterations;
  if (at_peak && objective_.judge_by == JudgeBy::best) return true;
  const std::optional<std::int64_t>& every = study_.checkpoint.every;
  if (abilities_.saves_itself()) {
    // It may not have saved at the report that was due, so the next ones are tried.
    const std::int64_t latest =
        trial.checkpoints.empty() ? 0 : trial.checkpoints.back().state.iterations;
    const std::int64_t period = every.value_or(1);
    return period > 0 && trial.iterations / period > latest / period;
  }
  if (!every) return now_ - attempt.persisted_at >= kDefaultCheckpointPeriod;
  return *every > 0 && trial.iterations % *every == 0;
}

void Plan::save(TrialRecord& trial, AttemptState& attempt, Purpose purpose) {
  attempt.purpose = purpose;
  attempt.checkpoint = trial.position();
  attempt.checkpoint.after_report =
      purpose == Purpose::final_state && ledger_.contains(attempt.checkpoint);
  // One that saves itself may be asked again and again, and keeps the deadline that it has.
  if (must_stop(trial.id) && !abilities_.saves_itself())
    attempt.clock.wind_up(study_.timeout, now_);
  act(trial, attempt, action::Save{attempt.checkpoint, attempt.leaving_as.has_value()});
}

/// Gets the ruling on the attempt's latest report, and settles whether the attempt leaves.
const Ruling& Plan::ask_policy(AttemptState& attempt) {
  using Next = Ruling::Next;
  Ruling& ruling = attempt.ruling.emplace();
  if (attempt.leaving_as) return ruling;
  ruling = attempt.postponed ? *attempt.postponed : ruling_on(attempt.report);
  attempt.postponed.reset();
  if (ruling.next == Next::stop) {
    attempt.leaving_as = TrialState::stopped;
  } else if (winding_up_ || (ruling.next == Next::yield && someone_waits())) {
    attempt.leaving_as = TrialState::paused;
  }
  return ruling;
}

Ruling Plan::ruling_on(const Report& report) {
  using Next = Ruling::Next;
  if (trials_[report.trial].extended) return {};
  Ruling ruling = policy_->judge(report, policy_view(/*at_rest=*/false));
  const bool pauses = ruling.next == Next::yield || ruling.next == Next::hold;
  if ((pauses || ruling.save || ruling.clone) && !policy_->uses_checkpoints())
    throw Error(
        "the policy pauses, saves or clones a trial, so its uses_checkpoints() must be true");
  if (ruling.next == Next::stop) ruling.clone.reset();
  return ruling;
}

void Plan::follow_ruling(TrialRecord& trial, AttemptState& attempt) {
  if (postpone(trial, attempt)) return;
  record_ruling(trial, attempt.ruling.value_or(Ruling()));
  // Ranks that wait for no answer would train on while they were held.
  if (trial.held && !abilities_.waits_at_reports) attempt.leaving_as = TrialState::paused;
  if (trial.held && !attempt.leaving_as && !winding_up_) {
    attempt.take_step(typeid(AttemptState::Hold));
  } else {
    answer(trial, attempt);
  }
}

/// A trial that saves itself can pause only at a report that it has saved at. Elsewhere it trains
/// on, and this returns true.
bool Plan::postpone(TrialRecord& trial, AttemptState& attempt) {
  if (!abilities_.saves_itself() || trial.current_checkpoint() != nullptr) return false;
  const Ruling ruling = attempt.ruling.value_or(Ruling());
  const bool is_replaced = ruling.clone && ruling.clone->source != trial.id;
  if (is_replaced || attempt.leaving_as.value_or(TrialState::paused) != TrialState::paused)
    return false;
  if (ruling.clone || ruling.next == Ruling::Next::hold) {
    attempt.postponed = ruling;
  } else {
    record_ruling(trial, ruling);
  }
  attempt.leaving_as.reset();
  act(trial, attempt, action::Continue{});
  return true;
}

/// Tells ranks that wait at a report what to do next.
void Plan::answer(TrialRecord& trial, AttemptState& attempt) {
  const CheckpointRecord* saved = trial.current_checkpoint();
  const bool loses_nothing = saved != nullptr && saved->place != CheckpointRecord::Place::nowhere;
  if (!attempt.leaving_as && must_give_way(attempt) && loses_nothing) {
    attempt.leaving_as = TrialState::paused;
    attempt.next_line = Line::first;
  }
  if (attempt.leaving_as || winding_up_) {
    leave(trial, attempt, attempt.leaving_as.value_or(TrialState::paused));
  } else if (attempt.exploit != trial.exploit) {
    load(trial, attempt);
  } else {
    const bool may_go_ahead = abilities_.waits_at_reports && !attempt.give_way_at;
    act(trial, attempt,
        action::Continue{may_go_ahead ? permit_for(study_, *policy_, trial) : Permit()});
  }
}

/// Fetches the trial's latest checkpoint, for a new attempt or for ranks that are to restore it.
void Plan::load(TrialRecord& trial, AttemptState& attempt) {
  rewind(trial);
  if (attempt.phase != Phase::loading &&
      (!abilities_.restores_in_place || !packing_.suffices(attempt.resources, request_of(trial)))) {
    leave(trial, attempt, TrialState::paused);
    return;
  }
  if (!abilities_.checkpoints || trial.checkpoints.empty()) {
    train_from(trial, attempt, std::nullopt);
    return;
  }
  const CheckpointRecord& latest = trial.checkpoints.back();
  attempt.checkpoint = latest.checkpoint;
  act(trial, attempt,
      action::Load{latest.checkpoint, latest.place == CheckpointRecord::Place::nowhere});
}

void Plan::train_from(TrialRecord& trial, AttemptState& attempt,
                      std::optional<CheckpointId> loaded) {
  attempt.exploit = trial.exploit;
  action::Restore state{trial.config, loaded ? trial.iterations : 0, loaded, trial.step};
  if (attempt.phase != Phase::loading) {
    act(trial, attempt, std::move(state));
    return;
  }
  attempt.resources = request_of(trial);
  headroom_.take(attempt.resources);
  act(trial, attempt,
      action::Start{attempt.resources, suspects_.avoided_by(trial.id), std::move(state),
                    packing_.measures(attempt.resources)});
}

/// Ends the attempt as soon as that loses no work. It may end at once, which erases `attempt`.
void Plan::ask_to_leave(TrialRecord& trial, AttemptState& attempt, TrialState state) {
  switch (attempt.phase) {
    case Phase::loading:
      handle(trial, attempt, event::Exited{Failure()});
      break;
    case Phase::requested:
      kill(trial, attempt, Failure());
      break;
    case Phase::held:
    case Phase::restoring:
      leave(trial, attempt, state);
      break;
    case Phase::training:
    case Phase::saving:
      if (abilities_.checkpoints) {
        attempt.clock.wind_up(study_.timeout, now_);  // It is told at its next report.
        break;
      }
      attempt.leaving_as = state;
      trial.run_time += attempt.clock.stop(now_);
      effects_.changed_trials.insert(trial.id);
      act(trial, attempt, action::Terminate{});
      break;
    default:
      break;  // It is on its way out already.
  }
}

void Plan::leave(TrialRecord& trial, AttemptState& attempt, TrialState state) {
  attempt.leaving_as = state;
  act(trial, attempt, action::Leave{state == TrialState::completed});
  persist(trial);
  trial.failure.reset();
  effects_.changed_trials.insert(trial.id);
  // Ranks that corral does not checkpoint do their own saving after the last report, so their exit
  // counts.
  const bool awaits_exit = !abilities_.checkpoints && state == TrialState::completed;
  if (state != TrialState::paused && !awaits_exit) close(trial, state);
}

void Plan::kill(TrialRecord& trial, AttemptState& attempt, Failure cause) {
  trial.run_time += attempt.clock.stop(now_);
  effects_.changed_trials.insert(trial.id);
  act(trial, attempt, action::Kill{std::move(cause)});
}

std::vector<int> Plan::trials_in(std::initializer_list<Phase> phases) const {
  std::vector<int> found;
  for (const auto& [id, attempt] : live_) {
    if (std::ranges::count(phases, attempt.phase) > 0) found.push_back(id);
  }
  return found;
}

// Sharing GPUs, among trials and with other runs.

/// Does nothing unless the attempt has asked for more of its GPU than its trial is now known to
/// need.
void Plan::shrink(TrialRecord& trial, AttemptState& attempt) {
  const Resources needed = request_of(trial);
  if (needed.gpu_share >= attempt.resources.gpu_share) return;
  headroom_.give_back(std::exchange(attempt.resources, needed));
  headroom_.take(needed);
  packing_.shrunk(trial.id);
  trial.gpu_share = needed.gpu_share;
  effects_.changed_trials.insert(trial.id);
  act(trial, attempt, action::Shrink{needed});
}

void Plan::follow_packing() {
  const std::optional<int> limit = packing_.crowd_limit();
  if (std::exchange(crowd_limit_, limit) != limit) effects_.crowd_limit = limit;
  if (!limit || !unplaced_) return;
  AttemptState& waiting = live_.at(*unplaced_);
  if (waiting.phase == Phase::requested && !shares_gpu(waiting.resources))
    shrink(trials_[*unplaced_], waiting);
}

/// Whether the attempt is to pause at a report that has a checkpoint, to give its GPUs back.
bool Plan::must_give_way(const AttemptState& attempt) const {
  return pausing_ != Pausing::impossible && attempt.give_way_at && now_ >= *attempt.give_way_at;
}

// Trials that wait for the policy.

/// A resume may take a trial back to the checkpoint of the very report at which it was replaced by
/// a clone. The trial will not make that report again, so the policy is asked about the stored one.
void Plan::repeat_undone_rulings() {
  for (const Report& report : std::exchange(unjudged_, {})) {
    TrialRecord& trial = trials_[report.trial];
    const Ruling ruling = ruling_on(report);
    record_ruling(trial, ruling);
    if (ruling.next == Ruling::Next::stop) finish(trial, TrialState::stopped);
  }
}

void Plan::wake_held_trials() {
  if (winding_up_ || round_.is_open()) return;
  // While an earlier choice waits for GPUs the policy is not asked, as it would know less than
  // later.
  while (queue_.front(Line::held) && !queue_.front(Line::first) &&
         (at_rest() || has_room() || !trials_in({Phase::held}).empty())) {
    const std::vector<Wakeup> woken = policy_->wake(policy_view(at_rest()));
    if (woken.empty()) break;
    open_round(woken);
    for (const Wakeup& wakeup : woken) wake(wakeup);
    if (round_.is_open()) return;
  }
  if (!at_rest()) return;
  // Nothing more can happen that would change the policy's mind.
  while (const auto id = queue_.front(Line::held)) {
    TrialRecord& trial = trials_[*id];
    queue_.remove(trial);
    effects_.changed_trials.insert(*id);
    if (const auto live = live_.find(*id);
        live != live_.end() && live->second.phase == Phase::held) {
      leave(trial, live->second, TrialState::stopped);
    } else {
      close(trial, TrialState::stopped);
    }
  }
}

/// Opens none if every donor's checkpoint is on the disk already.
void Plan::open_round(const std::vector<Wakeup>& woken) {
  for (const Wakeup& wakeup : woken) {
    if (wakeup.trial < 0 || wakeup.trial >= std::ssize(trials_) || !trials_[wakeup.trial].held)
      throw Error(fmt::format("the policy wakes trial {}, which it does not hold", wakeup.trial));
    if (!wakeup.clone) continue;
    if (const CheckpointRecord& donor = persist_donor(*wakeup.clone); !donor.durable())
      round_.donors.push_back(donor.checkpoint);
  }
  if (round_.donors.empty()) return;
  for (const Wakeup& wakeup : woken) round_.cleared[wakeup.trial] = trials_[wakeup.trial].cleared;
}

void Plan::close_round_if_stored() {
  if (std::ranges::any_of(round_.donors, [&](CheckpointId id) { return ledger_.is_writing(id); }))
    return;
  for (const auto& [id, step] : std::exchange(round_, {}).cleared) {
    trials_[id].cleared = step;
    effects_.changed_trials.insert(id);
    finish_closing(ledger_.confirm(trials_, id));
  }
}

void Plan::wake(const Wakeup& wakeup) {
  TrialRecord& trial = trials_[wakeup.trial];
  queue_.remove(trial);
  effects_.changed_trials.insert(trial.id);
  cleared(trial) = std::max(cleared(trial), trial.step);
  if (wakeup.clone) clone(trial, *wakeup.clone);
  const auto live = live_.find(trial.id);
  if (live == live_.end()) {
    queue(trial, Line::first);
    return;
  }
  live->second.next_line = Line::first;
  if (live->second.phase == Phase::held) answer(trial, live->second);
}

bool Plan::at_rest() const {
  return !has_unstarted_trials() && std::ranges::all_of(live_, [&](const auto& entry) {
    const TrialRecord& trial = trials_[entry.first];
    return trial.held || trial.closing_as || trial.finished();
  });
}

// A trial's record.

void Plan::record_ruling(TrialRecord& trial, const Ruling& ruling) {
  if (ruling.clone) clone(trial, *ruling.clone);
  if (ruling.next < Ruling::Next::hold) cleared(trial) = std::max(cleared(trial), trial.step);
  if (ruling.next == Ruling::Next::hold) {
    queue(trial, Line::held);
    tell_searcher(trial);
  }
  effects_.changed_trials.insert(trial.id);
}

/// The furthest step that the trial has been allowed past, though its record may not say so yet.
double& Plan::cleared(TrialRecord& trial) {
  const auto member = round_.cleared.find(trial.id);
  return member == round_.cleared.end() ? trial.cleared : member->second;
}

/// An exploit outlives the driver only if the donor's checkpoint does. Returns that checkpoint.
const CheckpointRecord& Plan::persist_donor(const Clone& clone) {
  if (study_.repeats > 1)
    throw Error("the policy clones a trial, which would mix the seeds of a study with repeats");
  if (!policy_view(/*at_rest=*/false).saved_cost(clone.source))
    throw Error(fmt::format("the policy clones trial {}, which has no saved_cost()", clone.source));
  persist(trials_[clone.source]);
  return trials_[clone.source].checkpoints.back();
}

void Plan::clone(TrialRecord& trial, const Clone& clone) {
  CheckpointRecord copy = persist_donor(clone);
  copy.provisional = round_.cleared.contains(trial.id);
  effects_.exploits.push_back(
      {++exploits_, trial.id, trial.iterations, copy, clone.config, trial.config});
  if (trial.exploit == 0) trial.first_config = trial.config;
  copy.state = {.exploit = exploits_,
                .iterations = copy.state.iterations,
                .config = clone.config,
                .step = copy.state.step,
                .peak = trial.peak};
  static_cast<TrainingState&>(trial) = copy.state;
  cleared(trial) = trial.step;
  add(ledger_.add(trials_, trial.id, std::move(copy)));
  effects_.changed_trials.insert(trial.id);
}

/// Takes the trial back to where its next attempt will begin, if corral is the one to know that.
void Plan::rewind(TrialRecord& trial) {
  if (abilities_.checkpoints) rewind_to_checkpoint(trial);
}

void Plan::rewind_to_checkpoint(TrialRecord& trial) {
  TrainingState earlier =
      trial.checkpoints.empty() ? TrainingState() : trial.checkpoints.back().state;
  // The config goes back only if an exploit is undone, since a resume may have changed it.
  if (earlier.exploit == trial.exploit) {
    earlier.config = trial.config;
  } else if (trial.checkpoints.empty()) {
    earlier.config = trial.first_config.value_or(trial.config);
  }
  const CheckpointId before = trial.position();
  static_cast<TrainingState&>(trial) = std::move(earlier);
  if (trial.position() == before) return;
  // The policy must decide again what an undone exploit decided, perhaps at this very report.
  if (trial.exploit != before.exploit) cleared(trial) = std::nextafter(trial.step, -HUGE_VAL);
  queue_.remove(trial);  // The report at which the policy held it has been undone.
  effects_.rewinds.push_back(trial.position());
  effects_.changed_trials.insert(trial.id);
}

void Plan::queue(TrialRecord& trial, Line line) {
  queue_.add(trial, line);
  effects_.changed_trials.insert(trial.id);
}

void Plan::fail(TrialRecord& trial, const AttemptState& attempt, const Failure& failure) {
  if (!is_free_of_charge(trial, attempt, failure)) ++trial.failures;
  persist(trial);
  trial.failure = failure;
  if (failure.kind == Failure::Kind::machine) {
    const bool persists = machine_faults_.persists(trial.id, trial.iterations);
    retry(trial);
    if (!persists) return;
    halt(fmt::format("the machine has let trial {} down {} times in a row: {}", trial.id,
                     MachineFaults::kMostInARow, failure.message));
    return;
  }
  if (is_crowded_out(attempt, failure) ||
      (failure.kind < Failure::Kind::final && trial.failures <= study_.max_failures)) {
    retry(trial);
    return;
  }
  finish(trial, TrialState::failed);
  if (early_failures_.failed(trial, failure.message)) begin_winding_up(StudyState::gave_up);
}

/// Also refunds the earlier failures that this one puts down to a GPU.
bool Plan::is_free_of_charge(TrialRecord& trial, const AttemptState& attempt,
                             const Failure& failure) {
  using Kind = Failure::Kind;
  if (failure.kind == Kind::node_lost || failure.kind == Kind::machine ||
      is_crowded_out(attempt, failure))
    return true;
  bool blames_gpu = failure.kind == Kind::hardware;
  if (failure.kind == Kind::ordinary) {
    // Until its first report, a trial without checkpoints still has its previous attempt's count.
    const std::int64_t reached =
        attempt.reports > 0 || abilities_.checkpoints ? trial.iterations : 0;
    for (const int id : suspects_.failed(trial.id, attempt.gpus, reached, failure.hints_at_gpu)) {
      if (id != trial.id) refund(trials_[id]);
      blames_gpu = blames_gpu || id == trial.id;
    }
  }
  if (!blames_gpu || trial.free_retries >= kMostFreeRetries) return false;
  ++trial.free_retries;
  return true;
}

/// Gives back the retry that the trial's last failure cost, even if that was its last retry.
void Plan::refund(TrialRecord& trial) {
  const bool is_over = trial.finished() && (trial.state != TrialState::failed || !trial.failure ||
                                            trial.failure->kind != Failure::Kind::ordinary);
  if (is_over || trial.failures == 0 || trial.free_retries >= kMostFreeRetries) return;
  ++trial.free_retries;
  --trial.failures;
  effects_.changed_trials.insert(trial.id);
  if (!trial.finished()) return;
  retry(trial);
  tell_searcher(trial);
}

void Plan::retry(TrialRecord& trial) {
  trial.state = TrialState::pending;
  rewind(trial);
  queue(trial, Line::first);
}

/// Finishes the trial as soon as its last checkpoint is on the disk.
void Plan::close(TrialRecord& trial, TrialState state) {
  const CheckpointRecord* last = trial.current_checkpoint();
  if (last == nullptr || last->durable()) {
    finish(trial, state);
  } else {
    trial.closing_as = state;
    tell_searcher(trial);
  }
}

/// Finishes those trials whose last checkpoints have just become durable.
void Plan::finish_closing(const CheckpointEffects& stored) {
  add(stored);
  for (const int id : stored.changed_trials) {
    if (const auto state = trials_[id].closing_as) close(trials_[id], *state);
  }
}

/// The last checkpoint of a closing trial has been lost. A completed trial must have its final
/// state, so it trains again from the checkpoint before, unless the user has stopped it.
void Plan::undo_closing(TrialRecord& trial) {
  if (std::exchange(trial.closing_as, std::nullopt) == TrialState::stopped ||
      stopped_by_user_.contains(trial.id)) {
    finish(trial, TrialState::stopped);
    return;
  }
  if (const auto live = live_.find(trial.id); live != live_.end()) {
    live->second.leaving_as = TrialState::paused;
    live->second.next_line = Line::first;
  } else {
    rewind(trial);
    queue(trial, Line::first);
  }
  tell_searcher(trial);
}

void Plan::finish(TrialRecord& trial, TrialState state) {
  queue_.remove(trial);
  trial.state = state;
  trial.closing_as.reset();
  trial.waiting_for.clear();
  if (state != TrialState::failed) trial.failure.reset();
  tell_searcher(trial);
  add(ledger_.prune(trials_, trial.id));
  effects_.changed_trials.insert(trial.id);
}

void Plan::tell_searcher(const TrialRecord& trial) {
  effects_.to_tell.push_back(observation_of(objective_, trials_, trial.id));
}

void Plan::add(CheckpointEffects more) {
  CheckpointEffects& all = effects_.checkpoints;
  all.changed_trials.merge(more.changed_trials);
  std::ranges::move(more.to_write, std::back_inserter(all.to_write));
  std::ranges::copy(more.to_delete, std::back_inserter(all.to_delete));
}

}  // namespace corral::detail
