#include "study/run/live_attempt.h"

#include <algorithm>

#include <fmt/core.h>

#include "actors/driver.h"
#include "runtime/error_stream.h"
#include "runtime/text.h"
#include "scheduler/placement/gpu_share.h"
#include "study/kinds/command/placeholders.h"

namespace corral::detail {

LiveAttempt::LiveAttempt(const Cluster& cluster, const Study& study, const action::Start& request,
                         AttemptSpec spec, std::filesystem::path logs,
                         Handle<ReportService> reports, std::vector<WarmGroup>& warm)
    : study_(study),
      kind_(kind_of(study)),
      resources_(request.resources),
      env_(Placeholders(TrialValues::of(study, spec.trial, spec.start.config, spec.folder))
               .fill(study.env)),
      logs_(std::move(logs), rank_count(resources_)),
      spec_(std::move(spec)),
      reports_(std::move(reports)) {
  // A framework that took most of the GPU at its start could not be measured.
  if (study.pack == Pack::automatic) env_.merge(memory_growth_variables(current_environment()));
  if (take_from(warm)) return;
  hosts_ = kind_.spawn(study, cluster,
                       {.resources = resources_,
                        .logs = spec_.folder,
                        .env = env_,
                        .avoided_gpus = request.avoided_gpus,
                        .helpers = study.helpers});
}

LiveAttempt::~LiveAttempt() {
  try {
    if (phase_ != Phase::warm && status_of(hosts_.group).phase != GroupStatus::Phase::ended)
      end(std::nullopt);
  } catch (const std::exception& error) {
    queue_for_stderr(fmt::format("corral: trial {} is left for the cluster to end: {}\n",
                                 spec_.trial, error.what()));
  }
}

bool LiveAttempt::take_from(std::vector<WarmGroup>& warm) {
  const auto suitable = std::ranges::find_if(warm, [&](const WarmGroup& group) {
    return group.resources == resources_ && group.env == env_;
  });
  if (phase_ != Phase::requested || suitable == warm.end()) return false;
  if (hosts_.group) begin_end(hosts_.group, "its trial took a warm group", std::nullopt);
  hosts_ = std::move(suitable->hosts);
  warm.erase(suitable);
  begin();
  return true;
}

std::optional<WarmGroup> LiveAttempt::warm_group() const {
  if (phase_ != Phase::warm) return std::nullopt;
  return WarmGroup{hosts_, resources_, env_};
}

/// It is not called before the group is placed, since until then a warm one may take its place.
void LiveAttempt::begin() {
  phase_ = Phase::running;
  runs_ = hosts_.run(spec_, reports_);
  spec_.start.state.clear();
}

std::optional<event::OfAttempt> LiveAttempt::poll() {
  const GroupStatus status = status_of(hosts_.group);
  if (phase_ == Phase::requested && status.phase != GroupStatus::Phase::waiting) begin();
  if (!placement_ && status.placement) {
    placement_ = status.placement;
    return happened(event::Placed{*status.placement});
  }
  if (status.phase == GroupStatus::Phase::waiting) {
    if (std::exchange(waiting_for_, status.detail) == status.detail) return std::nullopt;
    return happened(event::Waiting{status.detail});
  }
  if (std::exchange(recall_, status.recall) != status.recall)
    return happened(event::Recalled{status.recall});
  if (phase_ <= Phase::dismissed) notice_returns(status);
  if (phase_ != Phase::warm && status.phase != GroupStatus::Phase::ended) {
    enforce_grace();
    return std::nullopt;
  }
  return happened(event::Exited{final_failure(status)});
}

void LiveAttempt::enforce_grace() {
  if (phase_ == Phase::ending || Clock::now() <= must_leave_by_) return;
  overstayed_ = true;
  // Ranks that do not wait at reports have not heard of their dismissal, so they get a signal
  // first.
  if (phase_ == Phase::dismissed && !kind_.abilities(study_).waits_at_reports) {
    terminate();
  } else {
    end(std::nullopt);
  }
}

/// Whatever was seen first, such as a silence, a fault of the node, a GPU or the machine is
/// likely to be its cause.
std::optional<Failure> LiveAttempt::final_failure(const GroupStatus& status) const {
  if (!failure_) return std::nullopt;
  if (!status.node_loss.empty()) return Failure{status.node_loss, Failure::Kind::node_lost};
  const auto blaming = [&](const std::string& fault, Failure::Kind kind) {
    const std::string& message = failure_->message;
    return Failure{message.starts_with(fault) ? message : fault + "; " + message, kind};
  };
  if (!status.gpu_fault.empty()) return blaming(status.gpu_fault, Failure::Kind::hardware);
  if (!status.machine_fault.empty() && failure_->kind == Failure::Kind::ordinary)
    return blaming(status.machine_fault, Failure::Kind::machine);
  return failure_;
}

/// What went wrong on those of the `ready` ranks that have failed, the likeliest cause first.
std::vector<Symptom> LiveAttempt::symptoms_of(const std::vector<std::size_t>& ready) {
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
      const GroupStatus status = status_of(hosts_.group);
      death = {.rank = status.culprit.value_or(0),
               .message = error.cause(),
               .tail = status.culprit ? logs_.tail(*status.culprit) : "",
               .signal = status.culprit_exit.signal};
    } catch (const Infeasible&) {
      failure_ = {"it " + status_of(hosts_.group).detail, Failure::Kind::machine};
    }
  }
  if (death) symptoms.push_back(*death);  // It ends every call, so what has been thrown came first.
  return symptoms;
}

/// Ends the group when every rank has returned, or at the first that has not and never will.
void LiveAttempt::notice_returns(const GroupStatus& status) {
  // A rank that crashes closes its sockets before it is gone, so a peer may be seen to fail first.
  constexpr Seconds kWaitForFirstCause{0.5};
  const std::vector<std::size_t> ready = wait(runs_, 0);
  if (const std::vector<Symptom> symptoms = symptoms_of(ready); !symptoms.empty()) {
    auto cause = std::ranges::find_if_not(symptoms, &Symptom::is_echo);
    if (cause == symptoms.end()) {
      echo_counts_at_ = std::min(echo_counts_at_, deadline_after(kWaitForFirstCause));
      if (ready.size() < runs_.size() && Clock::now() < echo_counts_at_) return;
      cause = symptoms.begin();
    }
    failure_ = diagnose(*cause, placement_.value_or(Placement()));
  }
  if (failure_) {
    end(std::nullopt);
  } else if (ready.size() == runs_.size()) {
    const bool stays_warm =
        study_.warm.value_or(kind_.is_warm_by_default()) && !status.recall && !status.others_wait &&
        std::ranges::all_of(runs_, [](const auto& run) { return run.get().reusable; });
    if (stays_warm) {
      phase_ = Phase::warm;
    } else {
      shut_down();
    }
  }
}

/// A Python rank now joins its threads, which may still be saving. `poll` enforces the limit rather
/// than the head, so that the user is told of ranks that had to be killed.
void LiveAttempt::shut_down() {
  const Seconds grace = std::max<Seconds>(study_.timeout.grace, kGrace);
  must_leave_by_ = deadline_after(grace);
  end(grace + kGrace);
  phase_ = Phase::shutting_down;
}

std::optional<event::OfAttempt> LiveAttempt::accept(Submission submission, Reply<Verdict> reply) {
  replies_.push_back(std::move(reply));
  if (phase_ != Phase::running) {
    // Ranks that do not wait at reports have gone on to an iteration that nobody wants.
    if (!kind_.abilities(study_).waits_at_reports) terminate();
    return std::nullopt;
  }
  if (auto* files = std::get_if<SavedFiles>(&submission.body)) {
    saved_files_ = std::move(files->folder);
    return happened(event::Saved{saved_files_.empty(), submission.footprint});
  }
  auto* report = std::get_if<RankReport>(&submission.body);
  if (report == nullptr) {
    parts_.resize(runs_.size());
    parts_.at(submission.rank) = std::get<SavedPart>(std::move(submission.body)).part;
  } else if (submission.rank == 0) {
    report_ = std::move(*report);
  }
  if (replies_.size() < hosts_.reporting_ranks) return std::nullopt;
  if (report == nullptr) {
    const auto is_empty = [](const CheckpointPart& part) { return part.entries.empty(); };
    return happened(event::Saved{std::ranges::all_of(parts_, is_empty), submission.footprint});
  }
  if (!report_.is_new) return happened(event::Returned{std::move(report_.metrics)});
  return happened(event::Reported{std::move(report_.metrics), report_.last, report_.worked,
                                  submission.footprint});
}

std::optional<event::OfAttempt> LiveAttempt::accept(RankReport report) const {
  if (phase_ != Phase::running) return std::nullopt;
  return happened(event::Reported{
      .metrics = std::move(report.metrics), .worked = report.worked, .went_on = true});
}

void LiveAttempt::shrink(const Resources& resources) {
  resources_ = resources;
  spec_.gpu_share = resources.gpu_share;
  spec_.is_measured = false;
  if (phase_ != Phase::requested) untold_share_ = resources.gpu_share;
  shrink_group(hosts_.group, resources);
}

void LiveAttempt::go_on(const Permit& permit) {
  answer(verdict::Continue{std::exchange(untold_share_, std::nullopt), permit});
}

void LiveAttempt::answer(const Verdict& verdict) {
  for (const Reply<Verdict>& reply : std::exchange(replies_, {})) reply.send(verdict);
}

void LiveAttempt::save(const action::Save& request) {
  saving_ = request.checkpoint;
  answer(verdict::Save{request.is_last});
}

void LiveAttempt::dismiss(bool completed) {
  answer(verdict::Leave{});
  if (phase_ != Phase::running) return;
  phase_ = Phase::dismissed;
  must_leave_by_ = deadline_after(study_.timeout.grace);
  // Ranks that have done all their iterations are likely to save a model next, and then to exit.
  if (!kind_.abilities(study_).waits_at_reports && !completed) terminate();
}

void LiveAttempt::terminate() {
  answer(verdict::Continue{});  // Until it has an answer, the host cannot pass the signal on.
  if (phase_ <= Phase::dismissed) end(study_.timeout.grace);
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
  if (phase_ <= Phase::dismissed)
    failure_ = {Symptom{shown, cause.message + who, logs_.tail(shown)}.text(), cause.kind};
  end(std::nullopt);
}

void LiveAttempt::end(std::optional<Seconds> grace) {
  phase_ = Phase::ending;
  if (failure_) {
    end_as_failed(hosts_.group, "its trial failed");
  } else {
    begin_end(hosts_.group, "its trial ended", grace);
  }
}

}  // namespace corral::detail
