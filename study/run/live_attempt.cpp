#include "study/run/live_attempt.h"

#include <algorithm>

#include <fmt/core.h>

#include "actors/driver.h"
#include "runtime/text.h"
#include "study/kinds/command/placeholders.h"
#include "study/kinds/python.h"

namespace corral::detail {

LiveAttempt::LiveAttempt(const Cluster& cluster, const Study& study, const Resources& resources,
                         std::vector<GpuId> avoided_gpus, AttemptSpec spec,
                         Handle<ReportService> reports, std::optional<WarmGroup>& warm)
    : id_{spec.trial, spec.attempt},
      study_(study),
      is_command_(!study.command.empty()),
      resources_(resources),
      env_(Placeholders(spec.start.config, spec.trial, spec.folder).fill(study.env)),
      logs_(spec.folder, rank_count(resources)),
      spec_(std::move(spec)),
      reports_(std::move(reports)) {
  if (warm && suits(*warm)) {
    hosts_ = warm->hosts;
    warm.reset();
    return;
  }
  const GroupOptions options{resources, program_of(study, nodes_of(cluster).at(0).simulated),
                             spec_.folder, env_, std::move(avoided_gpus)};
  if (is_command_) {
    hosts_ = spawn_group<CommandHost>(cluster, options);
  } else {
    hosts_ = spawn_group<TrialHost>(cluster, options);
  }
}

bool LiveAttempt::suits(const WarmGroup& warm) const {
  return warm.resources == resources_ && warm.env == env_;
}

void LiveAttempt::offer(std::optional<WarmGroup>& warm) {
  if (!runs_.empty() || ending_ || !warm || !suits(*warm)) return;
  begin_end(group(), "its trial took a warm group", std::nullopt);
  hosts_ = warm->hosts;
  warm.reset();
}

std::optional<WarmGroup> LiveAttempt::take_warm_group() {
  if (!stays_warm_) return std::nullopt;
  return WarmGroup{std::get<Group<TrialHost>>(hosts_), resources_, env_};
}

const GroupHold& LiveAttempt::group() const {
  return std::visit([](const auto& hosts) -> const GroupHold& { return hosts; }, hosts_);
}

/// Not before the group is placed, since until then another may take its place.
void LiveAttempt::begin() {
  if (const auto* hosts = std::get_if<Group<TrialHost>>(&hosts_)) {
    runs_ = hosts->call_all<&TrialHost::run>(spec_, reports_);
    spec_.start.state.clear();
    return;
  }
  runs_ = std::get<Group<CommandHost>>(hosts_).call_all<&CommandHost::run>(
      CommandSpec{study_.command, study_.env, study_.directory, study_.metric,
                  study_.metric_pattern, resources_.ranks == 1, study_.max_failures, spec_.trial,
                  spec_.attempt, spec_.seed, spec_.folder, spec_.start.config},
      reports_);
}

LiveAttempt::~LiveAttempt() {
  try {
    if (!stays_warm_ && !has_ended()) end(std::nullopt);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "corral: trial %d is left for the cluster to end: %s\n", id_.trial,
                 error.what());
  }
}

std::optional<Event> LiveAttempt::poll() {
  const GroupStatus status = status_of(group());
  if (runs_.empty() && !ending_ && status.phase != GroupStatus::Phase::waiting) begin();
  if (!placed_ && status.placement) {
    placed_ = true;
    placement_ = *status.placement;
    return event::Placed{numbers_of(placement_.gpus), placement_.node, placement_.gpu_ids()};
  }
  if (status.phase == GroupStatus::Phase::waiting) {
    if (std::exchange(waiting_for_, status.detail) == status.detail) return std::nullopt;
    return event::Waiting{status.detail};
  }
  if (!ending_) notice_returns();
  if (stays_warm_) return event::Exited{};
  const bool is_awaited = !ending_ || (shutting_down_ && !overstayed_ && !has_ended());
  if (is_awaited && Clock::now() > must_leave_by_) {
    overstayed_ = true;
    is_command_ ? terminate() : end(std::nullopt);
  }
  if (status.phase != GroupStatus::Phase::ended) return std::nullopt;
  // Whatever was seen first, such as a silence, the node's loss is likely to be its cause.
  if (failure_ && !status.node_loss.empty())
    failure_ = {status.node_loss, Failure::Kind::node_lost};
  if (failure_ && status.node_loss.empty() && !status.gpu_fault.empty()) {
    const bool says_so = failure_->message.starts_with(status.gpu_fault);
    failure_ = {says_so ? failure_->message : status.gpu_fault + "; " + failure_->message,
                Failure::Kind::hardware};
  }
  return event::Exited{failure_};
}

bool LiveAttempt::has_ended() const {
  return status_of(group()).phase == GroupStatus::Phase::ended;
}

/// Ends the group when every rank has returned, or at the first that has not and never will.
void LiveAttempt::notice_returns() {
  // A rank that crashes closes its sockets before it is gone, so a peer may be seen to fail first.
  constexpr Seconds kWaitForFirstCause{0.5};
  const std::vector<std::size_t> ready = wait(runs_, 0);
  std::vector<Symptom> symptoms;
  std::optional<Symptom> death;
  for (const std::size_t index : ready) {
    const int rank = static_cast<int>(index);
    const auto add_symptom = [&](const Failure& failure, int signal) {
      symptoms.push_back({rank, fmt::format("rank {}: {}", rank, failure.message), logs_.tail(rank),
                          failure.kind, signal});
    };
    try {
      const RankOutcome outcome = runs_[index].get();
      if (outcome.failure) add_symptom(*outcome.failure, outcome.signal);
    } catch (const RemoteError& error) {
      add_symptom({error.message()}, 0);
    } catch (const ActorDied& error) {
      const GroupStatus status = status_of(group());
      death = {.rank = status.culprit.value_or(0),
               .message = error.cause(),
               .tail = status.culprit ? logs_.tail(*status.culprit) : "",
               .signal = status.culprit_exit.signal};
    } catch (const Infeasible&) {
      failure_ = {"it " + status_of(group()).detail, Failure::Kind::final};
    }
  }
  if (death) symptoms.push_back(*death);  // It ends every call, so what has been thrown came first.
  if (!symptoms.empty()) {
    auto cause = std::ranges::find_if_not(symptoms, &Symptom::is_echo);
    if (cause == symptoms.end()) {
      echo_counts_at_ = std::min(echo_counts_at_, deadline_after(kWaitForFirstCause));
      if (ready.size() < runs_.size() && Clock::now() < echo_counts_at_) return;
      cause = symptoms.begin();
    }
    failure_ = diagnose(*cause, placement_);
  }
  if (failure_) {
    end(std::nullopt);
  } else if (ready.size() == runs_.size()) {
    stays_warm_ = study_.warm.value_or(study_.python.empty()) &&
                  std::ranges::all_of(runs_, [](const auto& run) { return run.get().reusable; });
    if (!stays_warm_) shut_down();
  }
}

/// A Python rank now joins its threads, which may still be saving. `poll` enforces the limit rather
/// than the head, so that the user is told of ranks that had to be killed.
void LiveAttempt::shut_down() {
  const Seconds grace = std::max<Seconds>(study_.timeout.grace, kGrace);
  shutting_down_ = true;
  must_leave_by_ = deadline_after(grace);
  end(grace + kGrace);
}

std::optional<Event> LiveAttempt::accept(Submission submission, Reply<Verdict> reply) {
  if (is_command_ && (dismissed_ || ending_)) {
    reply.send(verdict::Continue{});
    terminate();  // It has gone on to an iteration that nobody wants.
    return std::nullopt;
  }
  replies_.push_back(std::move(reply));
  if (ending_) return std::nullopt;
  auto* report = std::get_if<RankReport>(&submission.body);
  if (report == nullptr) {
    parts_.resize(runs_.size());
    parts_.at(submission.rank) = std::get<CheckpointPart>(std::move(submission.body));
  } else if (submission.rank == 0) {
    report_ = std::move(*report);
  }
  if (!is_command_ && replies_.size() < runs_.size()) return std::nullopt;
  if (report != nullptr && !report_.is_new) return event::Returned{std::move(report_.metrics)};
  if (report != nullptr)
    return event::Reported{std::move(report_.metrics), report_.last, report_.worked};
  return event::Saved{
      std::ranges::all_of(parts_, [](const CheckpointPart& part) { return part.entries.empty(); })};
}

CheckpointParts LiveAttempt::take_checkpoint() { return std::exchange(parts_, {}); }

void LiveAttempt::answer(const Verdict& verdict) {
  for (const Reply<Verdict>& reply : std::exchange(replies_, {})) reply.send(verdict);
}

void LiveAttempt::dismiss(bool completed) {
  dismissed_ = true;
  answer(verdict::Leave{});
  must_leave_by_ = deadline_after(study_.timeout.grace);
  // One that has done all its iterations is likely to save its model next, and exit by itself.
  if (is_command_ && !completed) terminate();
}

void LiveAttempt::terminate() {
  if (!ending_) end(study_.timeout.grace);
}

void LiveAttempt::kill(const Failure& cause) {
  std::vector<int> running;
  for (int rank = 0; rank < std::ssize(runs_); ++rank) {
    if (!runs_[rank].ready()) running.push_back(rank);
  }
  const int shown = running.empty() ? 0 : running[0];
  const std::string who = running.empty() || running.size() == runs_.size()
                              ? ""
                              : "; still running: rank " + join(running);
  if (!ending_)
    failure_ = {Symptom{shown, cause.message + who, logs_.tail(shown)}.text(), cause.kind};
  end(std::nullopt);
}

void LiveAttempt::end(std::optional<Seconds> grace) {
  ending_ = true;
  if (failure_) {
    end_as_failed(group(), "its trial failed");
  } else {
    begin_end(group(), "its trial ended", grace);
  }
}

}  // namespace corral::detail
