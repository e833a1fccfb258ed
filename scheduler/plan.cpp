#include "corral/scheduler/plan.h"

#include <algorithm>
#include <utility>

#include "corral/runtime/error.h"
#include "corral/runtime/overloaded.h"

namespace corral::detail {
namespace {

std::unique_ptr<Policy> make_policy(const PlanSpec& spec) {
  if (const auto* pbt = std::get_if<Pbt>(&spec.policy)) {
    return std::make_unique<PbtPolicy>(*pbt, spec.objective, spec.space, spec.seed);
  }
  return std::make_unique<FifoPolicy>();
}

/// Takes the trial back to its checkpoint, where its next attempt will begin.
void rewind(TrialRecord& trial) {
  trial.iterations = trial.saved ? trial.saved->iteration : 0;
  trial.metrics = trial.saved && trial.saved->trial == trial.id ? trial.saved->metrics : Metrics();
}

int pop_front(std::deque<int>& queue) {
  const int first = queue.front();
  queue.pop_front();
  return first;
}

}  // namespace

Plan::Plan(PlanSpec spec, const Topology& node)
    : spec_(std::move(spec)), cpu_capacity_(node.cpu_capacity), policy_(make_policy(spec_)) {}

Decisions Plan::begin() {
  request_next();
  return std::exchange(decisions_, {});
}

Decisions Plan::on(AttemptId attempt, const Event& event) {
  const auto live = live_.find(attempt.trial);
  if (live == live_.end() || live->second.number != attempt.number) return {};
  decisions_.changed_trials.insert(attempt.trial);
  std::visit([&](const auto& happened) { handle(trials_[attempt.trial], live->second, happened); },
             event);
  request_next();
  return std::exchange(decisions_, {});
}

Decisions Plan::interrupt() {
  for (const auto& [id, attempt] : std::exchange(live_, {})) {
    TrialRecord& trial = trials_[id];
    trial.state =
        attempt.leaving_as.value_or(trial.attempts == 0 ? TrialState::pending : TrialState::paused);
    trial.waiting_for.clear();
    decisions_.changed_trials.insert(id);
  }
  return std::exchange(decisions_, {});
}

std::vector<Resources> Plan::possible_requests() const {
  if (spec_.gpus_parameter.empty()) return {request_for(spec_.resources.gpus)};
  std::vector<Resources> requests;
  const auto add = [&](const Value& gpus) {
    requests.push_back(request_for(Config{{spec_.gpus_parameter, gpus}}));
  };
  std::visit(Overloaded{
                 [&](const Value& constant) { add(constant); },
                 [&](const Choice& choice) { std::ranges::for_each(choice.values, add); },
                 [&](const IntRange& range) {
                   for (std::int64_t gpus = range.low;
                        gpus < range.high && gpus <= range.low + kMaxGpus; ++gpus)
                     add(gpus);
                   add(range.high);
                 },
                 [](const auto&) {},
             },
             spec_.space.at(spec_.gpus_parameter));
  return requests;
}

void Plan::handle(TrialRecord& trial, Attempt& /*attempt*/, const event::Waiting& waiting) {
  if (unplaced_ == trial.id) trial.waiting_for = waiting.reason;
}

void Plan::handle(TrialRecord& trial, Attempt& attempt, const event::Placed& placed) {
  unplaced_.reset();
  trial.state = TrialState::running;
  trial.attempts = attempt.number;
  trial.gpus = placed.gpus;
  trial.waiting_for.clear();
}

void Plan::handle(TrialRecord& trial, Attempt& attempt, const event::Reported& reported) {
  ++trial.iterations;
  trial.metrics = reported.metrics;
  attempt.last_report =
      reported.last || (spec_.stop.iterations && trial.iterations >= *spec_.stop.iterations);
  const AttemptId id{trial.id, attempt.number};
  decisions_.report = {id, trial.iterations, reported.metrics};

  const bool to_disk = attempt.last_report || (spec_.checkpoint.every > 0 &&
                                               trial.iterations % spec_.checkpoint.every == 0);
  if (to_disk || policy_->needs_checkpoint(trial)) {
    decisions_.actions.push_back({id, action::Save{to_disk}});
  } else {
    rule_on(trial, attempt);
  }
}

void Plan::handle(TrialRecord& trial, Attempt& attempt, const event::Saved& /*saved*/) {
  trial.saved = SavePoint{trial.id, trial.iterations, trial.config, trial.metrics};
  rule_on(trial, attempt);
}

void Plan::handle(TrialRecord& trial, Attempt& attempt, const event::Exited& exited) {
  const std::optional<TrialState> leaving_as = attempt.leaving_as;
  live_.erase(trial.id);
  if (unplaced_ == trial.id) unplaced_.reset();
  trial.waiting_for.clear();
  // Once told to leave, a trial has delivered all that it owes, however its processes then end.
  if (exited.failure && !leaving_as) {
    fail(trial, *exited.failure);
    return;
  }
  trial.state = leaving_as.value_or(TrialState::completed);
  trial.error.reset();
  if (trial.state == TrialState::paused) {
    trial.waiting_for = "its next turn";
    paused_.push_back(trial.id);
  }
}

void Plan::rule_on(TrialRecord& trial, Attempt& attempt) {
  Action answer{{trial.id, attempt.number}, action::Continue{}};
  if (attempt.last_report) {
    // At once, so that nobody clones a state that has no iterations left.
    attempt.leaving_as = trial.state = TrialState::completed;
    trial.error.reset();
  } else {
    Ruling ruling = policy_->judge(trial, trials_);
    if (ruling.clone) {
      clone(trial, attempt, std::move(*ruling.clone));
      answer.what = action::Restore{};
    }
    const bool resized = ruling.clone && request_for(trial.config) != attempt.resources;
    if (resized || (ruling.yield && someone_waits())) attempt.leaving_as = TrialState::paused;
  }
  if (attempt.leaving_as) answer.what = action::Leave{};
  decisions_.actions.push_back(answer);
}

void Plan::clone(TrialRecord& trial, const Attempt& attempt, Ruling::Clone order) {
  const std::optional<SavePoint>& donor = trials_[order.source].saved;
  if (!donor) abort_on_broken("a donor has a checkpoint", std::source_location::current());
  decisions_.exploit = {trial.id, trial.iterations, *donor, order.config};
  decisions_.actions.push_back({{trial.id, attempt.number}, action::Inherit{order.source}});
  trial.saved = donor;
  trial.config = std::move(order.config);
  ++trial.clones;
  rewind(trial);
}

void Plan::fail(TrialRecord& trial, const Failure& failure) {
  trial.error = failure.message;
  if (failure.kind != Failure::Kind::hardware) ++trial.failures;
  if (failure.kind == Failure::Kind::final || trial.failures > spec_.max_failures) {
    trial.state = TrialState::failed;
    return;
  }
  trial.state = TrialState::pending;
  rewind(trial);
  retries_.push_back(trial.id);
}

void Plan::request_next() {
  if (unplaced_ || (spec_.max_concurrent && std::ssize(live_) >= *spec_.max_concurrent)) return;
  unplaced_ = take_next_trial();
  if (!unplaced_) return;
  const TrialRecord& trial = trials_[*unplaced_];
  const Attempt attempt{.number = trial.attempts + 1, .resources = request_for(trial.config)};
  live_.emplace(trial.id, attempt);
  decisions_.changed_trials.insert(trial.id);
  decisions_.actions.push_back({{trial.id, attempt.number}, action::Start{attempt.resources}});
}

std::optional<int> Plan::take_next_trial() {
  if (!retries_.empty()) return pop_front(retries_);
  if (std::ssize(trials_) < spec_.trials) {
    const int id = static_cast<int>(trials_.size());
    trials_.push_back({.id = id, .config = random_config(spec_.space, spec_.seed, id)});
    return id;
  }
  if (!paused_.empty()) return pop_front(paused_);
  return std::nullopt;
}

bool Plan::has_unstarted_trials() const {
  return !retries_.empty() || !paused_.empty() || std::ssize(trials_) < spec_.trials;
}

bool Plan::someone_waits() const {
  return unplaced_ ? !trials_[*unplaced_].waiting_for.empty() : has_unstarted_trials();
}

Resources Plan::request_for(int gpus) const {
  Resources request = spec_.resources;
  request.gpus = gpus;
  // Nothing else would limit how many run at once.
  if (gpus == 0 && !request.cpus)
    request.cpus = std::min(rank_count(request), cpu_capacity_.value_or(kMaxRanks));
  return request;
}

Resources Plan::request_for(const Config& config) const {
  return request_for(spec_.gpus_parameter.empty() ? spec_.resources.gpus
                                                  : config.get<int>(spec_.gpus_parameter));
}

}  // namespace corral::detail
