#include "tuning/plan/plan.h"

#include <algorithm>
#include <utility>

namespace corral::detail {
namespace {

/// Trials that have left may have this many checkpoints in memory, waiting for the disk.
constexpr std::size_t kLongestBacklog = 8;

int pop_front(std::deque<int>& queue) {
  const int first = queue.front();
  queue.pop_front();
  return first;
}

std::optional<std::int64_t> count_cpus(const Nodes& nodes) {
  std::int64_t count = 0;
  for (const Topology& node : nodes) {
    if (!node.cpu_capacity) return std::nullopt;
    count += *node.cpu_capacity;
  }
  return count;
}

}  // namespace

Plan::Plan(PlanSpec spec, const Nodes& nodes, Records earlier)
    : spec_(std::move(spec)),
      node_(nodes.at(0)),
      gpus_(static_cast<std::int64_t>(count_gpus(nodes))),
      cpus_(count_cpus(nodes)),
      policy_(make_policy(spec_)),
      configs_(make_config_source(spec_)),
      least_request_(std::ranges::min(possible_requests(spec_, node_), {}, &Resources::gpus)),
      trials_(std::move(earlier.trials)),
      exploits_(earlier.exploits),
      ledger_(trials_, decisions_, spec_.objective, spec_.checkpoint.keep),
      early_failures_(spec_.give_up_after) {}

Effects Plan::reopen(bool retry_failed) {
  for (TrialRecord& trial : trials_) {
    tell_searcher(trial);
    const bool retried = retry_failed && trial.state == TrialState::failed;
    if (trial.finished() && !retried) continue;
    if (retried) {
      trial.failures = 0;
      trial.run_time = {};
    }
    trial.state = trial.checkpoints.empty() ? TrialState::pending : TrialState::paused;
    trial.waiting_for.clear();
    trial.failure.reset();
    if (spec_.can_save) rewind(trial);
    decisions_.changed_trials.insert(trial.id);
    if (spec_.can_save && !trial.metrics.empty() && is_met(spec_.stop, spec_.objective, trial)) {
      finish(trial, TrialState::completed);  // The rules have changed.
    } else if (trial.held) {
      trial.waiting_for = kHeldReason;
      held_.insert(trial.id);
    } else {
      trial.waiting_for = kTurnReason;
      ready_.push_back(trial.id);
    }
  }
  // Trials that take turns keep doing so. Others go on in the order in which they began.
  if (policy_->uses_checkpoints())
    std::ranges::stable_sort(ready_, {}, [&](int id) { return trials_[id].iterations; });
  return std::exchange(decisions_, {});
}

void Plan::recall(const ReportRecord& stored) {
  const CheckpointId& position = stored.position;
  double& step = recalled_steps_[position.trial];
  const double previous =
      std::exchange(step, spec_.objective.step(position.iteration, stored.metrics).value_or(step));
  policy_->observe(
      {position.trial, position.iteration, step, previous, spec_.objective.cost(stored.metrics)});
}

Effects Plan::begin() { return conclude(); }

Effects Plan::on(AttemptId id, const Event& event, Seconds now) {
  const auto live = live_.find(id.trial);
  if (live == live_.end() || live->second.number != id.number) return {};
  now_ = now;
  decisions_.changed_trials.insert(id.trial);
  std::visit([&](const auto& happened) { handle(trials_[id.trial], live->second, happened); },
             event);
  GpuSuspects::Verdict verdict = suspects_.take_verdict();
  decisions_.to_set_aside = std::move(verdict.faulty);
  for (const int wronged : verdict.wronged) refund(trials_[wronged]);
  return conclude();
}

Effects Plan::stored(CheckpointId checkpoint) {
  for (const int id : ledger_.mark_stored(checkpoint)) {
    TrialRecord& trial = trials_[id];
    if (trial.closing_as) close(trial, *trial.closing_as);
  }
  return conclude();
}

Effects Plan::lost(CheckpointId checkpoint) {
  std::vector<int> waiting_for_it;
  for (const TrialRecord& trial : trials_) {
    if (trial.closing_as && trial.checkpoints.back().checkpoint == checkpoint)
      waiting_for_it.push_back(trial.id);
  }
  ledger_.forget(checkpoint);
  for (const int id : waiting_for_it) undo_closing(trials_[id]);
  return std::exchange(decisions_, {});
}

Effects Plan::go_back(int trial) {
  if (spec_.can_save) rewind(trials_[trial]);
  if (unplaced_ == trial)
    live_.at(trial).resources = request_for(spec_, node_, trials_[trial].config);
  return std::exchange(decisions_, {});
}

Effects Plan::tick(Seconds now) {
  now_ = now;
  if (spec_.timeout.study && now > *spec_.timeout.study) begin_winding_up(StudyState::timed_out);
  for (auto& [id, attempt] : live_) {
    TrialRecord& trial = trials_[id];
    if (auto cause = attempt.clock.overdue(spec_.timeout, trial, now)) {
      trial.run_time += attempt.clock.stop(now);
      order(trial, attempt, action::Kill{std::move(*cause)});
    }
  }
  return conclude();
}

Effects Plan::wind_up(StudyState why, Seconds now) {
  now_ = now;
  begin_winding_up(why);
  return conclude();
}

Effects Plan::stop(int id, Seconds now) {
  if (id < 0 || id >= std::ssize(trials_)) return {};
  TrialRecord& trial = trials_[id];
  if (trial.finished() || !stopped_by_user_.insert(id).second || trial.closing_as) return {};
  now_ = now;
  set_held(trial, false);
  const auto live = live_.find(id);
  if (live == live_.end()) {
    std::erase(ready_, id);
    std::erase(yielded_, id);
    ledger_.persist(trial);
    close(trial, TrialState::stopped);
  } else if (Attempt& attempt = live->second; attempt.leaving_as != TrialState::completed) {
    attempt.leaving_as = TrialState::stopped;
    if (attempt.ruling) attempt.ruling.emplace();
    attempt.parked ? unpark_to_leave(trial, attempt, TrialState::stopped)
                   : ask_to_leave(trial, attempt, TrialState::stopped);
  }
  return conclude();
}

Effects Plan::abandon() {
  winding_up_ = winding_up_.value_or(StudyState::interrupted);
  abandoned_ = true;
  while (!live_.empty()) {
    auto& [id, attempt] = *live_.begin();
    decisions_.changed_trials.insert(id);
    handle(trials_[id], attempt, event::Exited{Failure{"it was killed"}});
  }
  return std::exchange(decisions_, {});
}

StudyState Plan::state() const {
  if (!abandoned_ && (!live_.empty() || ledger_.trials_writing() > 0)) return StudyState::running;
  if (!winding_up_ && !ready_.empty()) return StudyState::running;
  const bool work_is_left =
      has_unstarted_trials() || !std::ranges::all_of(trials_, &TrialRecord::finished);
  if (work_is_left && winding_up_) return *winding_up_;
  return exhausted_ ? StudyState::exhausted : StudyState::finished;
}

bool Plan::must_stop(int trial) const {
  return winding_up_ || !live_.contains(trial) || stopped_by_user_.contains(trial);
}

CheckpointId Plan::next_checkpoint(int trial) const {
  CheckpointId id = trials_[trial].position();
  id.after_report = live_.at(trial).has_returned && ledger_.contains(id);
  return id;
}

std::size_t Plan::trials_to_come() const {
  return exhausted_ ? 0 : std::max<std::ptrdiff_t>(spec_.trials - std::ssize(trials_), 0);
}

std::string Plan::why_none_starts() const {
  if (at_max_concurrent()) return "waits for a trial to end, by max_concurrent";
  if (disk_lags()) return "waits for checkpoints to reach the disk";
  if (unplaced_) return "waits behind trial " + std::to_string(*unplaced_);
  return least_request_.gpus > 0 ? "waits for a trial to free its GPUs"
                                 : "waits for a trial to free its CPUs";
}

void Plan::begin_winding_up(StudyState why) {
  if (winding_up_) return;
  winding_up_ = why;
  for (auto& [id, attempt] : live_) {
    TrialRecord& trial = trials_[id];
    ledger_.persist(trial);  // In case it does not come to its next report.
    if (!attempt.parked) ask_to_leave(trial, attempt, TrialState::paused);
  }
}

/// One that can save is told at its next report, and has only so long to come to it.
void Plan::ask_to_leave(TrialRecord& trial, Attempt& attempt, TrialState state) {
  if (attempt.dismissed) return;
  if (unplaced_ == trial.id) {
    order(trial, attempt, action::Kill{});
  } else if (spec_.can_save) {
    attempt.clock.wind_up(spec_.timeout, now_);
  } else {
    attempt.leaving_as = state;
    order(trial, attempt, action::Terminate{});
  }
}

Effects Plan::conclude() {
  wake_held();
  const bool was_exhausted = exhausted_;
  request_next();
  if (exhausted_ != was_exhausted)
    return conclude();  // The policy may have waited for more trials.
  evict_parked();
  return std::exchange(decisions_, {});
}

void Plan::tell_searcher(const TrialRecord& trial) {
  const TrialState unfinished = trial.held ? TrialState::paused : TrialState::pending;
  configs_.tell({trial.id, trial.config,
                 trial.closing_as.value_or(trial.finished() ? trial.state : unfinished),
                 spec_.objective.score(trial).cost, trial.step});
}

bool Plan::disk_lags() const { return ledger_.trials_writing() > live_.size() + kLongestBacklog; }

bool Plan::at_max_concurrent() const {
  return spec_.max_concurrent && std::ssize(live_) >= *spec_.max_concurrent;
}

/// Whether to ask for the resources of one more trial.
bool Plan::has_room() const {
  if (winding_up_ || unplaced_ || disk_lags() || at_max_concurrent()) return false;
  if (spec_.always_asks || live_.empty() || !ready_.empty() ||
      (!configs_.learns() && held_.empty()))
    return true;
  std::int64_t gpus = least_request_.gpus;
  std::int64_t cpus = least_request_.cpus.value_or(0);
  for (const auto& entry : live_) {
    gpus += entry.second.resources.gpus;
    cpus += entry.second.resources.cpus.value_or(0);
  }
  return gpus <= gpus_ && cpus <= cpus_.value_or(cpus);
}

void Plan::request_next() {
  if (!has_room()) return;
  unplaced_ = take_next_trial();
  if (!unplaced_) return;
  TrialRecord& trial = trials_[*unplaced_];
  Attempt& attempt = live_[trial.id] = {.number = trial.attempts + 1,
                                        .resources = request_for(spec_, node_, trial.config)};
  trial.waiting_for.clear();
  early_failures_.started(trial.id);
  order(trial, attempt, action::Start{});
}

std::optional<int> Plan::take_next_trial() {
  if (!ready_.empty()) return pop_front(ready_);
  if (trials_to_come() > 0) {
    const int id = static_cast<int>(trials_.size());
    const auto* replay = std::get_if<Replay>(&spec_.policy);
    std::optional<Config> config =
        replay == nullptr ? configs_.ask(id) : replay->schedule[0].config;
    exhausted_ = !config;
    if (config) {
      tell_searcher(trials_.emplace_back(TrialRecord{{.config = std::move(*config)}, id}));
      return id;
    }
  }
  if (!yielded_.empty()) return pop_front(yielded_);
  return std::nullopt;
}

bool Plan::has_unstarted_trials() const {
  return !ready_.empty() || !yielded_.empty() || trials_to_come() > 0;
}

bool Plan::someone_waits() const {
  return unplaced_ ? !trials_[*unplaced_].waiting_for.empty() : has_unstarted_trials();
}

}  // namespace corral::detail
