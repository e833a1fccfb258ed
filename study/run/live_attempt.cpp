#include "corral/study/live_attempt.h"

#include <fmt/core.h>

#include "corral/actors/protocol.h"
#include "corral/scheduler/placement/device_errors.h"
#include "corral/trainers/trial_host.h"

namespace corral::detail {

LiveAttempt::LiveAttempt(const Cluster& cluster, const SpawnOptions& options,
                         const AttemptSpec& spec, const Handle<TrialDesk>& desk)
    : id_{spec.trial, spec.attempt},
      hosts_(cluster.spawn_group<TrialHost>(options)),
      runs_(hosts_.call_all<&TrialHost::run>(spec, desk)) {}

std::optional<Event> LiveAttempt::poll() {
  const GroupStatus status = status_of(hosts_);
  if (!placed_ && status.placement) {
    placed_ = true;
    placement_ = *status.placement;
    return event::Placed{numbers_of(placement_.gpus)};
  }
  if (status.phase == GroupStatus::Phase::waiting) {
    if (std::exchange(waiting_for_, status.detail) == status.detail) return std::nullopt;
    return event::Waiting{status.detail};
  }
  if (!ending_) notice_returns();
  if (Clock::now() > must_leave_by_) {
    must_leave_by_ = kNever;
    kill();
  }
  if (status.phase == GroupStatus::Phase::ended) return event::Exited{failure_};
  return std::nullopt;
}

bool LiveAttempt::has_ended() const { return status_of(hosts_).phase == GroupStatus::Phase::ended; }

/// Ends the group when every rank has returned, or at the first that has not and never will.
void LiveAttempt::notice_returns() {
  const std::vector<std::size_t> ready = wait(runs_, 0);
  for (const std::size_t rank : ready) {
    try {
      runs_[rank].get();
    } catch (const RemoteError& error) {
      const bool hardware = is_hardware_error(error.message()) && !placement_.gpus.empty();
      if (hardware) blame_gpu(hosts_, static_cast<int>(rank));
      failure_ = {fmt::format("rank {}: {}", rank, error.message()),
                  hardware ? Failure::Kind::hardware : Failure::Kind::ordinary};
      break;  // Its peers' errors, and their deaths, follow from this one.
    } catch (const ActorDied& error) {
      failure_ = {error.cause()};
    } catch (const Infeasible&) {
      failure_ = {"it " + status_of(hosts_).detail, Failure::Kind::final};
    }
  }
  if (!failure_ && ready.size() < runs_.size()) return;
  ending_ = true;
  begin_end(hosts_, "its trial ended", /*graceful=*/!failure_);
}

std::optional<Event> LiveAttempt::accept(Submission submission, Reply<Verdict> reply) {
  replies_.push_back(std::move(reply));
  auto* report = std::get_if<RankReport>(&submission.body);
  if (report == nullptr) {
    parts_.resize(hosts_.size());
    parts_.at(submission.rank) = std::get<CheckpointPart>(std::move(submission.body));
  } else if (submission.rank == 0) {
    report_ = {std::move(report->metrics), report->last};
  }
  if (std::ssize(replies_) < hosts_.size()) return std::nullopt;
  return report == nullptr ? Event(event::Saved{}) : Event(report_);
}

CheckpointParts LiveAttempt::take_checkpoint() { return std::exchange(parts_, {}); }

void LiveAttempt::answer(const Verdict& verdict) {
  constexpr Seconds kTimeToLeave{30};
  if (std::holds_alternative<verdict::Leave>(verdict))
    must_leave_by_ = deadline_after(kTimeToLeave);
  for (const Reply<Verdict>& reply : std::exchange(replies_, {})) reply.send(verdict);
}

void LiveAttempt::kill() const { begin_end(hosts_, "the study was stopped", /*graceful=*/false); }

}  // namespace corral::detail
