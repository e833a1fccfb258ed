#include "study/run/cluster_executor.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/files.h"
#include "runtime/limits.h"
#include "runtime/overloaded.h"
#include "runtime/text.h"
#include "study/interrupt.h"
#include "study/run/machine_checks.h"
#include "study/run/steering_check.h"
#include "study/store/layout.h"

namespace corral::detail {
namespace {

constexpr Seconds kAttemptPollPeriod{0.05};
constexpr Seconds kFolderPollPeriod{0.25};
constexpr const char* kMoved = "the study's folder was moved";

void append(std::vector<Event>& events, std::vector<Event> more) {
  std::ranges::move(more, std::back_inserter(events));
}

}  // namespace

ClusterExecutor::ClusterExecutor(const Plan& plan, const Cluster& cluster, StudyFolder& folder,
                                 StudyIdentity identity, RunObserver& observer)
    : plan_(plan),
      cluster_(cluster),
      folder_(folder),
      observer_(observer),
      stop_requests_(folder.path()),
      steer_requests_(folder.path()),
      spilling_(cluster, folder.path()),
      reports_([this](int trial) { return plan_.must_stop(trial); }),
      service_(cluster, reports_),
      checkpoints_(folder, std::move(identity), cluster, [this] { service_.wake(); }),
      search_(plan.study(), [this] { service_.wake(); }) {
  checkpoints_.remove_strays(plan_.trials());
}

/// A batch system suspends a job's trials along with its driver, so there a long gap counts for
/// little.
Seconds ClusterExecutor::now() {
  constexpr Seconds kLongestGapInAJob{0.5};
  const TimePoint before = std::exchange(clock_read_at_, Clock::now());
  const Seconds gap = clock_read_at_ - before;
  return elapsed_ += in_a_job_ ? std::min(gap, kLongestGapInAJob) : gap;
}

std::vector<Event> ClusterExecutor::wait() {
  for (const Reply<Verdict>& reply : std::exchange(unacknowledged_, {}))
    reply.send(verdict::Continue{});
  checkpoints_.trim([&](CheckpointId id) { return plan_.needs_soon(id); });
  pass_on_warm_groups();
  Events events = std::exchange(refused_starts_, {});
  if (auto suggested = search_.poll()) events.emplace_back(std::move(*suggested));
  if (events.empty())
    service_.poll(
        std::clamp<Seconds>(next_poll_of_attempts_ - Clock::now(), {}, kAttemptPollPeriod));
  if (Interrupt::count() > 1) {
    abandoned_ = true;
    live_.clear();
    return {event::Abandon{}};
  }

  // All that was sent by this moment is handled before the time limits are applied to it, so that
  // no trial is blamed for a driver that was suspended.
  const event::Tick tick{now()};
  while (service_.poll(Seconds())) {
  }
  if (service_.take_changes() || Clock::now() >= next_poll_of_attempts_) poll_attempts(events);
  handle_reports(events);
  append(events, checkpoints_.take_events());
  if (auto suggested = search_.poll()) events.emplace_back(std::move(*suggested));
  events.emplace_back(tick);

  // These are gathered last and handled first: the signal that ends a study may also kill ranks,
  // and that is no failure of theirs.
  Events all = requests_to_stop();
  check_surroundings(all);
  append(all, std::move(events));
  return all;
}

/// A warm group goes to the request that is open or is about to be made. Otherwise it ends, so that
/// it keeps no GPU idle.
void ClusterExecutor::pass_on_warm_groups() {
  if (warm_.empty()) return;
  if (std::ranges::any_of(live_, [&](auto& entry) { return entry.second.take_from(warm_); })) {
    next_poll_of_attempts_ = {};
  } else if (!plan_.is_preparing_a_start()) {
    end_warm_groups();
  }
}

void ClusterExecutor::end_warm_groups() {
  for (const WarmGroup& warm : std::exchange(warm_, {})) end(warm);
}

void ClusterExecutor::end(const WarmGroup& warm) const {
  begin_end(warm.hosts.group, "no trial needs it",
            std::max<Seconds>(plan_.study().timeout.grace, kGrace));
}

/// Whether its GPU has more trials than `pack: auto` has since settled on.
bool ClusterExecutor::is_overcrowded(const LiveAttempt& attempt) const {
  const std::optional<int> limit = plan_.packing().crowd_limit();
  return limit &&
         *limit <
             std::ranges::count_if(
                 live_, [&](const auto& entry) { return entry.second.gpus() == attempt.gpus(); });
}

/// The records must show an attempt's exit before another gets its GPUs. So a placement is looked
/// for first, when the exit that made room for it has surely happened, and is handled last.
void ClusterExecutor::poll_attempts(Events& events) {
  next_poll_of_attempts_ = deadline_after(kAttemptPollPeriod);
  std::vector<int> unplaced;
  std::vector<int> placed;
  for (const auto& [trial, attempt] : live_)
    (attempt.is_placed() ? placed : unplaced).push_back(trial);
  Events placements;
  for (const int trial : unplaced) poll_attempt(trial, placements);
  for (const int trial : placed) poll_attempt(trial, events);
  append(events, std::move(placements));
}

void ClusterExecutor::poll_attempt(int trial, Events& events) {
  LiveAttempt& attempt = live_.at(trial);
  while (std::optional<event::OfAttempt> event = attempt.poll()) {
    auto* exited = std::get_if<event::Exited>(&event->what);
    if (exited != nullptr && exited->failure) blame_the_machine(attempt, *exited->failure);
    events.emplace_back(*event);
    if (exited == nullptr) continue;
    if (attempt.overstayed()) {
      observer_.warn(fmt::format("a trial was still running {} after its last iteration, and was "
                                 "ended; if it was saving, raise timeout.grace",
                                 format_duration(plan_.study().timeout.grace)),
                     std::nullopt);
    }
    if (auto warm = attempt.warm_group())
      is_overcrowded(attempt) ? end(*warm) : warm_.push_back(std::move(*warm));
    checkpoints_.abandon_filling(trial);
    reports_.forget(trial);
    live_.erase(trial);
    return;
  }
}

/// Changes the failure's kind if the machine has a fault that would explain it.
void ClusterExecutor::blame_the_machine(const LiveAttempt& attempt, Failure& failure) const {
  const int trial = attempt.id().trial;
  folder_.require_present();
  // The records could not be kept either, so the study cannot wind up.
  if (disk_is_full(folder_.path()))
    throw DiskFull(fmt::format("trial {} failed: {}", trial, failure.message));
  if (failure.kind != Failure::Kind::ordinary) return;
  const std::optional<std::string> fault =
      attempt.folder() == location_of(trial)
          ? find_machine_fault(plan_.study(), nodes_of(cluster_), attempt.ranks())
          : kMoved;
  if (fault) failure = {*fault + "; " + failure.message, Failure::Kind::machine};
}

void ClusterExecutor::handle_reports(Events& events) {
  for (auto& [submission, reply] : reports_.take()) {
    const auto found = live_.find(submission.trial);
    if (found == live_.end() || found->second.id().number != submission.attempt) continue;
    LiveAttempt& attempt = found->second;
    auto* report = std::get_if<RankReport>(&submission.body);
    if (report != nullptr && report->went_on) {
      unacknowledged_.push_back(std::move(reply));
      if (auto event = attempt.accept(std::move(*report))) events.emplace_back(std::move(*event));
    } else if (const auto* remark = std::get_if<Remark>(&submission.body)) {
      observer_.warn(remark->text, submission.trial);
      reply.send(verdict::Continue{});
    } else if (const auto* filled = std::get_if<Filled>(&submission.body)) {
      checkpoints_.end_filling(submission.trial, submission.rank, filled->error);
      reply.send(verdict::Continue{});
    } else {
      take_submission(attempt, std::move(submission), std::move(reply), events);
    }
  }
}

/// For one that all ranks make, and wait at.
void ClusterExecutor::take_submission(LiveAttempt& attempt, Submission submission,
                                      Reply<Verdict> reply, Events& events) {
  if (const auto* part = std::get_if<SavedPart>(&submission.body); part && part->is_filling)
    checkpoints_.begin_filling(attempt.saving(), submission.rank);
  std::optional<event::OfAttempt> event = attempt.accept(std::move(submission), std::move(reply));
  if (!event) return;
  const auto* saved = std::get_if<event::Saved>(&event->what);
  if (saved != nullptr && !plan_.abilities().saves_itself()) {
    checkpoints_.put(attempt.saving(), attempt.take_checkpoint());
  } else if (saved != nullptr && !saved->empty) {
    checkpoints_.put_files(attempt.saving(), attempt.saved_files());
  }
  events.emplace_back(std::move(*event));
}

/// From the batch system or a signal.
ClusterExecutor::Events ClusterExecutor::requests_to_stop() {
  using Cause = event::WindUp::Cause;
  Events events;
  const JobEvents job = job_events(cluster_);
  if (job.is_ending || Interrupt::by_warning()) {
    events.emplace_back(event::WindUp{Cause::job_warning});
  } else if (Interrupt::count() > 0) {
    events.emplace_back(event::WindUp{Cause::signal});
  }
  for (const auto& [node, how] : job.lost_nodes) observer_.warn(how, std::nullopt);
  if (job.lost_nodes.size() == nodes_of(cluster_).size())
    events.emplace_back(event::WindUp{Cause::fault, "every node of the job has been lost"});
  return events;
}

/// Looks at the cluster's health each time, and a few times a second at the folder and the machine.
void ClusterExecutor::check_surroundings(Events& events) {
  using Cause = event::WindUp::Cause;
  const ClusterHealth health = health_of(cluster_);
  if (!health.failure.empty()) throw Error(health.failure);  // No trial is to blame for its end.
  if (Clock::now() < next_poll_of_folder_) return;
  next_poll_of_folder_ = deadline_after(kFolderPollPeriod);
  pass_on_warnings(health);
  try {
    require_descriptors(1, "its trials");
  } catch (const MachineFault& error) {
    events.emplace_back(event::WindUp{Cause::fault, error.what()});
  }
  folder_.keep_hold();
  for (auto& [trial, attempt] : live_) {
    // Its ranks would open their logs at the old place, which may be another study's by then.
    if (!attempt.is_placed() && attempt.folder() != location_of(trial))
      attempt.kill({kMoved, Failure::Kind::machine});
  }
  for (const StopTarget& trial : stop_requests_.take())
    events.push_back(trial ? Event(event::StopTrial{*trial}) : event::WindUp{Cause::stop_command});
  take_steering(events);
  announce_demand();
}

/// The request is checked against the Plan as it is now, so its event goes before all others.
void ClusterExecutor::take_steering(Events& events) {
  try {
    if (const std::optional<SteerOptions> request = steer_requests_.take()) {
      events.emplace(
          events.begin(),
          event::Steer{std::make_shared<const Steering>(steering_for(*request, plan_, cluster_))});
    }
  } catch (const std::exception& error) {
    steer_requests_.refuse(error);
  }
}

void ClusterExecutor::announce_demand() {
  if (is_allocation(nodes_of(cluster_))) return;
  if (RunDemand demand = plan_.demand(); demand != announced_)
    announce(cluster_, announced_ = std::move(demand));
}

void ClusterExecutor::pass_on_warnings(const ClusterHealth& health) {
  for (const std::string& warning : health.warnings) observer_.warn(warning, std::nullopt);
  for (const std::string& warning : checkpoints_.take_warnings())
    observer_.warn(warning, std::nullopt);
}

std::filesystem::path ClusterExecutor::location_of(int trial) const {
  return trial_folder(std::filesystem::absolute(folder_.location()), trial);
}

void ClusterExecutor::carry_out(const Effects& effects) {
  for (const GpuId& gpu : effects.to_set_aside)
    set_gpu_aside(cluster_, gpu, "has failed different trials that then ran well on other GPUs");
  if (const std::shared_ptr<const Steering>& steered = effects.steered) {
    if (steered->devices) choose_devices(cluster_, *steered->devices);
    steer_requests_.accept(steered->changes);
  }
  if (effects.crowd_limit) limit_groups_on_a_gpu(cluster_, *effects.crowd_limit);
  if (!effects.changed_trials.empty() && !effects.report) announce_demand();
  checkpoints_.apply(effects.checkpoints);
  for (const Action& action : effects.actions) carry_out(action);
  search_.apply(effects);
}

void ClusterExecutor::carry_out(const Action& action) {
  const AttemptId id = action.attempt;
  const auto found = live_.find(id.trial);
  const auto if_live = [&](auto method, const auto&... arguments) {
    if (found != live_.end() && found->second.id() == id) (found->second.*method)(arguments...);
  };
  std::visit(
      Overloaded{
          [&](const action::Load& load) {
            checkpoints_.load(load, plan_.abilities().saves_itself());
          },
          [&](const action::Start& request) { start(id, request); },
          [&](const action::Restore& state) { if_live(&LiveAttempt::answer, start_from(state)); },
          [&](action::Continue go_on) { if_live(&LiveAttempt::go_on, go_on.permit); },
          [&](const action::Shrink& shrink) { if_live(&LiveAttempt::shrink, shrink.resources); },
          [&](action::Save save) { if_live(&LiveAttempt::save, save); },
          [&](action::Leave leave) { if_live(&LiveAttempt::dismiss, leave.completed); },
          [&](action::Terminate) { if_live(&LiveAttempt::terminate); },
          [&](const action::Kill& kill) { if_live(&LiveAttempt::kill, kill.cause); },
      },
      action.what);
}

void ClusterExecutor::start(AttemptId id, const action::Start& start) {
  next_poll_of_attempts_ = {};  // The head tells of a group only once its status is asked for.
  const Study& study = plan_.study();
  const std::filesystem::path own_folder = trial_folder(folder_.path(), id.trial);
  folder_.require_present();
  std::filesystem::create_directories(own_folder);
  const AttemptSpec spec{
      .trial = id.trial,
      .attempt = id.number,
      .seed = seed_of_trial(study, id.trial),
      .folder = location_of(id.trial),
      .start = start_from(start.state),
      .metric = study.metric,
      .copies_stem = copies_stem(std::filesystem::absolute(folder_.location()), id),
      .gpu_share = start.resources.gpu_share,
      .is_measured = start.is_measured};
  const auto refuse = [&](const std::exception& error, Failure::Kind kind) {
    refused_starts_.emplace_back(event::OfAttempt{id, event::Exited{Failure{error.what(), kind}}});
  };
  try {
    const bool is_new = live_
                            .try_emplace(id.trial, cluster_, study, start, spec, own_folder,
                                         service_.handle<ReportService>(), warm_)
                            .second;
    invariant(is_new, "a trial has one attempt at a time");
  } catch (const Infeasible& error) {  // GPUs have been set aside since the study began.
    refuse(error, Failure::Kind::machine);
  } catch (const InvalidInput& error) {  // Its config does not go into a variable.
    refuse(error, Failure::Kind::final);
  }
}

TrialStart ClusterExecutor::start_from(const action::Restore& state) const {
  TrialStart start{.config = state.config, .iteration = state.iteration, .step = state.step};
  if (!state.checkpoint) return start;
  start.state = checkpoints_.loaded(*state.checkpoint);
  if (plan_.abilities().saves_itself())
    start.files =
        checkpoint_folder(std::filesystem::absolute(folder_.location()), *state.checkpoint);
  return start;
}

void ClusterExecutor::close() {
  pass_on_warnings(health_of(cluster_));
  end_warm_groups();
  if (abandoned_) return;
  checkpoints_.drain();
  if (plan_.abilities().saves_itself()) checkpoints_.remove_strays(plan_.trials());
}

}  // namespace corral::detail
