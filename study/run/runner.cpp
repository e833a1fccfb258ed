#include "study/run/runner.h"

#include <fmt/core.h>

#include "actors/driver.h"
#include "runtime/files.h"
#include "runtime/overloaded.h"
#include "study/kinds/python.h"
#include "study/run/interrupt.h"
#include "study/store/checkpoint_files.h"
#include "study/store/layout.h"
#include "study/store/stop_requests.h"

namespace corral::detail {
namespace {

constexpr Seconds kTick{0.05};
constexpr Seconds kFolderPeriod{0.25};

/// These are by far the most common decisions, so all that are at hand share one commit.
bool only_lets_go_on(const Effects& decisions) {
  return decisions.report && decisions.changed_checkpoints.empty() &&
         decisions.actions.size() == 1 &&
         std::holds_alternative<action::Continue>(decisions.actions[0].what);
}

}  // namespace

Runner::Runner(const Study& study, Plan& plan, const Cluster& cluster, Store& store,
               Progress& progress)
    : study_(study),
      plan_(plan),
      cluster_(cluster),
      store_(store),
      progress_(progress),
      folder_(std::filesystem::absolute(store.folder())),
      reports_([this](int trial) { return plan_.must_stop(trial); }),
      service_(cluster, reports_),
      vault_(folder_, endpoint_of(cluster), store_bytes_of(cluster) / 4,
             [this] { service_.wake(); }),
      tensorboard_(folder_ / "tensorboard") {}

void Runner::run(bool retry_failed) {
  take_stop_requests(folder_);  // They were meant for an earlier run.
  vault_.remove_strays(plan_.trials());
  apply(plan_.reopen(retry_failed));
  store_.recall_reports(plan_);
  apply(plan_.begin());
  while (plan_.state() == StudyState::running) {
    service_.poll(refused_.empty() ? std::clamp<Seconds>(next_poll_ - Clock::now(), {}, kTick)
                                   : Seconds());
    if (Interrupt::count() > 1) {
      live_.clear();
      store_.add(plan_.abandon(), plan_.trials());
      store_.end(plan_.state());
      flush_tensorboard();
      return;
    }
    attend_to_job();
    hear_ranks();
    attend_to_vault();
    if (Clock::now() >= next_look_at_folder_) attend_to_folder();
    progress_.tick();
  }
  flush_tensorboard();
  vault_.drain();
  store_.end(plan_.state());
  if (plan_.state() == StudyState::died) throw Error("every node of the job has been lost");
}

/// Slurm suspends a job's trials along with its driver, so there a long gap counts for little.
Seconds Runner::now() {
  constexpr Seconds kLongestGapInAJob{0.5};
  const TimePoint before = std::exchange(clock_read_at_, Clock::now());
  const Seconds gap = clock_read_at_ - before;
  return elapsed_ += in_a_job_ ? std::min(gap, kLongestGapInAJob) : gap;
}

void Runner::attend_to_job() {
  const JobEvents news = job_events(cluster_);
  if (news.is_ending || Interrupt::by_warning()) progress_.warned_by_slurm();
  if (news.is_ending || Interrupt::count() > 0)
    apply(plan_.wind_up(StudyState::interrupted, now()));
  for (const auto& entry : news.lost_nodes) progress_.warn_once(entry.second);
  if (news.lost_nodes.size() == nodes_of(cluster_).size())
    apply(plan_.wind_up(StudyState::died, now()));
}

void Runner::attend_to_vault() {
  for (const auto& [id, lost] : vault_.take_written())
    apply(lost ? plan_.lost(id) : plan_.stored(id));
}

void Runner::attend_to_folder() {
  next_look_at_folder_ = deadline_after(kFolderPeriod);
  for (const StopTarget& target : take_stop_requests(folder_)) {
    progress_.asked_to_stop(target);
    apply(target ? plan_.stop(*target, now()) : plan_.wind_up(StudyState::interrupted, now()));
  }
  flush_tensorboard();
}

void Runner::flush_tensorboard() {
  try {
    tensorboard_.flush();
  } catch (const std::exception&) {
    progress_.warn_once(
        "cannot write TensorBoard's files, so they will have gaps; the study's own records are "
        "whole");
  }
}

void Runner::hear_ranks() {
  // All that was sent by this moment is heard before the time limits are applied to it, so that no
  // trial is blamed for a driver that was suspended.
  const Seconds heard_until = now();
  while (service_.poll(Seconds())) {
  }
  for (const auto& [id, failure] : std::exchange(refused_, {})) deliver(id, event::Exited{failure});
  if (service_.take_news() || Clock::now() >= next_poll_) poll_attempts();
  for (auto& [submission, reply] : reports_.take()) accept(std::move(submission), std::move(reply));
  apply(plan_.tick(heard_until));
  commit();
}

void Runner::poll_attempts() {
  next_poll_ = deadline_after(kTick);
  while (auto news = next_news([](const LiveAttempt&) { return true; })) {
    // Whoever had these GPUs has ended by now, and the records must say so first.
    if (std::holds_alternative<event::Placed>(news->second)) {
      const auto ended_other = [&](const LiveAttempt& other) {
        return other.id() != news->first && other.has_ended();
      };
      while (const auto earlier = next_news(ended_other)) deliver(earlier->first, earlier->second);
    }
    deliver(news->first, news->second);
  }
}

std::optional<std::pair<AttemptId, Event>> Runner::next_news(const auto& wanted) {
  for (auto& [trial, attempt] : live_) {
    if (auto event = wanted(attempt) ? attempt.poll() : std::nullopt)
      return std::pair(attempt.id(), std::move(*event));
  }
  return std::nullopt;
}

void Runner::deliver(AttemptId id, const Event& event) {
  if (std::holds_alternative<event::Placed>(event))
    progress_.placed(plan_.trials()[id.trial], live_.at(id.trial).placement());
  if (const auto* exited = std::get_if<event::Exited>(&event)) {
    if (exited->failure) attend_to_job();  // The end of the job is no failure of the trial's.
    reports_.forget(id.trial);
    if (const auto gone = live_.extract(id.trial)) {
      if (gone.mapped().overstayed()) progress_.overstayed();
      warm_ = gone.mapped().take_warm_group();
    }
    // It is then not the trial's fault, and the next would fail too.
    if (exited->failure && disk_is_full(folder_))
      throw DiskFull(fmt::format("trial {} failed: {}", id.trial, exited->failure->message));
  }
  const Effects decisions = plan_.on(id, event, now());
  apply(decisions);
  // A group is never kept idle. It goes to the one request that is open, or makes room for it.
  if (warm_) {
    for (auto& entry : live_) entry.second.offer(warm_);
    if (warm_)
      begin_end(warm_->hosts, "no trial needs it", std::max<Seconds>(study_.timeout.grace, kGrace));
    warm_.reset();
  }
  progress_.happened(plan_.trials()[id.trial], event);
}

void Runner::accept(Submission submission, Reply<Verdict> reply) {
  const AttemptId id{submission.trial, submission.attempt};
  const auto found = live_.find(id.trial);
  if (found == live_.end() || found->second.id() != id) return;
  if (const auto* remark = std::get_if<Remark>(&submission.body)) {
    progress_.warn(id.trial, remark->text);
    reply.send(verdict::Continue{});
    return;
  }
  const std::optional<Event> event = found->second.accept(std::move(submission), std::move(reply));
  if (!event) return;
  if (std::holds_alternative<event::Saved>(*event))
    vault_.put(plan_.next_checkpoint(id.trial), found->second.take_checkpoint());
  deliver(id, *event);
}

void Runner::apply(const Effects& decisions) {
  store_.add(decisions, plan_.trials());
  for (const GpuId& gpu : decisions.to_set_aside) {
    set_gpu_aside(cluster_, gpu, "has failed different trials that then ran well on other GPUs");
  }
  if (only_lets_go_on(decisions)) {
    going_on_.push_back(decisions.actions[0]);
  } else {
    commit();
    vault_.apply(decisions, plan_.checkpoints());
    for (const Action& action : decisions.actions) carry_out(action);
  }
  if (const auto& report = decisions.report) {
    // The report may have led to an exploit, which has changed the trial's config since.
    const int id = report->position.trial;
    const auto exploit = std::ranges::find(decisions.exploits, id, &Exploit::trial);
    tensorboard_.add(*report, exploit == decisions.exploits.end() ? plan_.trials()[id].config
                                                                  : exploit->replaced);
  }
  progress_.decided(decisions);
}

void Runner::commit() {
  store_.commit();
  for (const Action& action : std::exchange(going_on_, {})) carry_out(action);
}

void Runner::carry_out(const Action& action) {
  const int id = action.attempt.trial;
  const auto found = live_.find(id);
  if (found == live_.end()) {
    if (std::holds_alternative<action::Start>(action.what)) start(action.attempt);
    return;
  }
  LiveAttempt& attempt = found->second;
  std::visit(Overloaded{
                 [](action::Start) { invariant(false, "a trial has one attempt at a time"); },
                 [&](const action::Kill& kill) { attempt.kill(kill.cause); },
                 [&](action::Terminate) { attempt.terminate(); },
                 [&](action::Continue) { attempt.answer(verdict::Continue{}); },
                 [&](action::Save) { attempt.answer(verdict::Save{}); },
                 [&](action::Restore) { attempt.answer(starting_point(id)); },
                 [&](action::Leave leave) { attempt.dismiss(leave.completed); },
             },
             action.what);
}

void Runner::start(AttemptId id) {
  next_poll_ = {};  // No news comes of a group until its status has been asked for.
  const AttemptSpec spec{
      study_.python.empty() ? study_.trainable : kPythonTrainable,
      id.trial,
      id.number,
      seed_of_trial(plan_.spec(), id.trial),
      trial_folder(folder_, id.trial),
      starting_point(id.trial),
      study_.metric,
      study_.python.empty() ? std::filesystem::absolute(study_.directory / ".") : ""};
  try {
    live_.try_emplace(id.trial, cluster_, study_, plan_.request_of(id.trial),
                      plan_.gpus_avoided_by(id.trial), spec, service_.handle<ReportService>(),
                      warm_);
  } catch (const Infeasible& error) {  // GPUs have been set aside since the study began.
    refused_.emplace_back(id, Failure{error.what(), Failure::Kind::final});
  } catch (const InvalidInput& error) {  // Its config does not go into a variable.
    refused_.emplace_back(id, Failure{error.what(), Failure::Kind::final});
  }
}

TrialStart Runner::starting_point(int id) {
  const TrialRecord& trial = plan_.trials()[id];
  apply(plan_.go_back(id));
  while (!trial.checkpoints.empty()) {
    try {
      return {trial.config, trial.iterations, vault_.get(trial.checkpoints.back())};
    } catch (const DamagedCheckpoint& error) {
      apply(plan_.lost(trial.checkpoints.back().checkpoint));
      apply(plan_.go_back(id));
      progress_.fell_back(trial, error.what());
    }
  }
  return {trial.config};
}

}  // namespace corral::detail
