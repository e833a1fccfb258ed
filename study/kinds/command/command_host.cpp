#include "study/kinds/command/command_host.h"

#include <array>
#include <climits>
#include <thread>

#include <fmt/core.h>

#include "actors/driver.h"
#include "actors/job.h"
#include "actors/rank.h"
#include "corral/this_actor.h"
#include "runtime/error.h"
#include "study/kinds/command/command_process.h"
#include "study/kinds/command/memory_cap.h"
#include "study/kinds/command/reporter.h"
#include "study/kinds/command/words.h"
#include "trainers/host_collective.h"

namespace corral::detail {
namespace {

/// Puts the checkpoint where the command looks for it. Without one, what an earlier attempt has
/// left there may be half a save, or further on than the study's records. Returns the place, or
/// nothing.
std::filesystem::path prepare_saves(const CommandSpec& spec, const SavePath& path) {
  if (!spec.restored.folder.empty()) return path.restore(spec.restored.folder);
  path.set_aside(spec.values.folder / fmt::format("before-attempt-{}", spec.attempt));
  return {};
}

std::string filled_save_path(const CommandSpec& spec) {
  if (auto path = Placeholders(spec.values).fill(spec.save_path)) return *path;
  throw InvalidInput("checkpoint.path names a parameter that this trial lacks");
}

/// Gives every rank the path that rank 0 has.
std::filesystem::path shared_path(HostCollective& ranks, const std::filesystem::path& path) {
  std::array<char, PATH_MAX> letters{};
  path.native().copy(letters.data(), letters.size() - 1);
  ranks.broadcast(std::as_writable_bytes(std::span(letters)));
  return letters.data();
}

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

RankOutcome CommandHost::run_command(CommandSpec spec, const Handle<ReportService>& reports) {
  constexpr Seconds kLookForQuit{0.05};
  const int rank = this_actor::rank();
  HostCollective ranks(current_rank().arena, rank, this_actor::group_size());
  spec.values.port = agree_on_port(ranks, port_);
  std::optional<SaveWatcher> saves;
  std::optional<Reporter> reporter;
  if (rank == 0 && !spec.save_path.empty()) {
    const SavePath path(spec.values.folder, filled_save_path(spec));
    spec.values.checkpoint = prepare_saves(spec, path);
    saves.emplace(path, spec.copies_stem, ranks.size() > 1 || this_actor::gpus().size() > 1);
  }
  if (rank == 0) {
    write_config_files(spec.command, Placeholders(spec.values));
    reporter.emplace(spec, reports, saves ? &*saves : nullptr);
  }
  spec.values.checkpoint = shared_path(ranks, spec.values.checkpoint);  // The others wait here.

  const LineSplitter::Take take = [&](std::string_view line) { reporter->take_line(line); };
  Environment environment = command_environment(spec, rank, ranks.size(), current_environment());
  cap_gpu_memory_in(environment, spec.gpu.share);
  CommandProcess process(command_line(spec),
                         {.environment = std::move(environment),
                          .directory = spec.directory,
                          .inherited_signals = job_signals_to_inherit()},
                         reporter ? take : nullptr);
  bool terminated = false;
  std::optional<ExitStatus> status;
  while (!(status = process.wait(reporter ? reporter->work() : kLookForQuit))) {
    if (told_to_quit() && !std::exchange(terminated, true) && !has_outlived_sigterm())
      process.terminate();
  }
  if (reporter) reporter->flush();
  if (!terminated && current_job() && !status->ok()) terminated = is_the_jobs_end();
  // A shell dies of SIGTERM at once, while the program that it wraps is still saving.
  terminated = terminated || has_outlived_sigterm();
  if (terminated) process.wait_for_group();
  if (reporter) reporter->flush();
  // The last save is whole only if every rank has come to its own end.
  const bool is_cut_short =
      !spec.save_path.empty() && (status->ok() || terminated) && ranks.any(terminated);
  if (!status->ok()) return {Failure{"the command " + status->describe()}, status->signal};
  // A script may exit with 0 on the batch system's SIGTERM, and has not completed for that.
  if (is_cut_short) return {Failure{"the command was told to end", Failure::Kind::machine}};
  if (reporter && !terminated) reporter->finish();
  return {};
}

}  // namespace corral::detail
