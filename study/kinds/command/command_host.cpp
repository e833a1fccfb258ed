#include "study/kinds/command/command_host.h"

#include <thread>

#include "actors/driver.h"
#include "actors/job.h"
#include "actors/rank.h"
#include "corral/this_actor.h"
#include "runtime/error.h"
#include "study/kinds/command/command_process.h"
#include "study/kinds/command/placeholders.h"
#include "trainers/host_collective.h"

namespace corral::detail {
namespace {

/// Hands rank 0's reports to the driver, and waits for each to be stored.
class Reporter {
 public:
  Reporter(const CommandSpec& spec, const Handle<ReportService>& reports)
      : spec_(spec), reports_(reports), reader_(spec.metric, spec.metric_pattern) {}

  void take(std::string_view line) {
    std::optional<Metrics> metrics;
    try {
      metrics = reader_.read(line);
    } catch (const Error& error) {
      // One garbled line must not cost hours of training.
      if (unreadable_.empty()) submit(Remark{unreadable_ = error.what()});
    }
    if (!metrics) return;
    reported_ = true;
    // The command does not wait for the answer, so all of its time counts as work.
    const TimePoint before = std::exchange(last_report_, Clock::now());
    submit(RankReport{.metrics = std::move(*metrics), .worked = last_report_ - before});
  }

  /// Throws if the command tried to report and never could.
  void finish() const {
    if (!reported_ && !unreadable_.empty()) throw Error(unreadable_);
  }

 private:
  void submit(decltype(Submission::body) body) const {
    reports_
        .call<&ReportService::submit>(Submission{spec_.trial, spec_.attempt, 0, std::move(body)})
        .get();
  }

  const CommandSpec& spec_;
  const Handle<ReportService>& reports_;
  ReportReader reader_;
  bool reported_ = false;
  TimePoint last_report_ = Clock::now();
  std::string unreadable_;
};

/// A batch job's processes are signalled one by one, so the command may die before its host or the
/// driver has heard. Were that a failure, the ranks that are still saving would be killed.
bool is_the_jobs_end() {
  const TimePoint died = Clock::now();
  while (!told_to_quit()) {
    if (Clock::now() - died > (has_outlived_sigterm() ? kGrace : Seconds(0.1))) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

}  // namespace

RankOutcome CommandHost::run(const CommandSpec& spec, const Handle<ReportService>& reports) {
  try {
    return run_command(spec, reports);
  } catch (const MachineFault& error) {
    return {Failure{error.what(), Failure::Kind::machine}};
  }
}

RankOutcome CommandHost::run_command(const CommandSpec& spec,
                                     const Handle<ReportService>& reports) {
  constexpr Seconds kLookForQuit{0.05};
  const int rank = this_actor::rank();
  HostCollective ranks(current_rank().arena, rank, this_actor::group_size());
  const int port = agree_on_port(ranks, port_);
  Reporter reporter(spec, reports);
  const LineSplitter::Take take = [&](std::string_view line) { reporter.take(line); };
  CommandProcess process(
      Placeholders(spec.config, spec.trial, spec.folder, port).fill(spec.command),
      {.environment =
           command_environment(spec, rank, this_actor::group_size(), port, current_environment()),
       .directory = spec.directory,
       .inherited_signals = job_signals_to_inherit()},
      rank == 0 ? take : nullptr);

  bool terminated = false;
  std::optional<ExitStatus> status;
  while (!(status = process.wait(kLookForQuit))) {
    if (told_to_quit() && !std::exchange(terminated, true) && !has_outlived_sigterm())
      process.terminate();
  }
  if (!terminated && current_job() && !status->ok()) terminated = is_the_jobs_end();
  // A shell dies of SIGTERM at once, while the program that it wraps is still saving.
  if (terminated || has_outlived_sigterm()) process.wait_for_group();
  if (!status->ok()) return {Failure{"the command " + status->describe()}, status->signal};
  reporter.finish();
  return {};
}

}  // namespace corral::detail
