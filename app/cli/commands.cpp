#include "app/cli/commands.h"

#include <algorithm>
#include <cstdio>

#include <fmt/core.h>

#include "actors/driver.h"
#include "app/check/check_view.h"
#include "app/import/wandb_sweep.h"
#include "app/view/board.h"
#include "app/view/node_view.h"
#include "app/view/ranking_view.h"
#include "app/view/study_view.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "scheduler/topology/topology_file.h"
#include "study/run/run_study.h"
#include "study/spec/space_settings.h"
#include "study/spec/study_file.h"
#include "study/store/reading.h"
#include "tuning/search/axes.h"

namespace corral::detail {
namespace {

std::uint64_t size_from(std::string_view flag, const std::string& text) {
  const std::optional<std::uint64_t> size = text == "0" ? 0 : parse_bytes(text);
  if (!size)
    throw InvalidInput(
        fmt::format("{}: expected a size with a unit, such as 2GiB, and found '{}'", flag, text));
  return *size;
}

Seconds min_stay_from(const std::string& text) {
  if (const std::optional<Seconds> stay = parse_duration(text)) return *stay;
  throw InvalidInput(fmt::format("--min-stay: expected a time, such as 5m, and found '{}'", text));
}

DryRun dry_run_of(const Arguments& arguments) {
  if (!arguments.path.empty())
    return dry_run(read_study_or_sweep(arguments.path, arguments.overrides, arguments.registered),
                   cluster_options(arguments), arguments.nodes);
  const auto [request, trials] = read_request(arguments.overrides);
  return dry_run(request, cluster_options(arguments), trials, arguments.nodes);
}

/// Carries a run or a resume out, and prints how it has ended.
ExitCode conclude(const std::function<StudyResult()>& drive, bool json) {
  StudyResult result;
  try {
    result = drive();
  } catch (const StudyStopped& stopped) {
    try {
      if (json) print_json(status_json(read_result(stopped.folder())));
    } catch (const InvalidInput&) {  // NOLINT(bugprone-empty-catch): the first error says more.
    }
    throw;
  }
  json ? print_json(status_json(result)) : print(format_summary(result));
  if (result.state == StudyState::interrupted) return ExitCode::interrupted;
  if (std::ranges::count(result.trials, TrialState::failed, &TrialResult::state) > 0)
    return ExitCode::failed;
  if (unreported_metrics(result).empty() || result.state == StudyState::timed_out)
    return ExitCode::done;
  if (json) std::fputs(format_best(result).c_str(), stderr);
  return ExitCode::failed;
}

}  // namespace

ClusterOptions cluster_options(const Arguments& arguments) {
  ClusterOptions options{arguments.simulate, arguments.topology, arguments.devices};
  if (arguments.busy_above)
    options.busy_above_bytes = size_from("--busy-above", *arguments.busy_above);
  if (arguments.store_size) options.store_bytes = size_from("--store-size", *arguments.store_size);
  options.keep_gpus = arguments.keep_gpus;
  if (arguments.min_stay) options.min_stay = min_stay_from(*arguments.min_stay);
  return options;
}

void print(const std::string& text) { std::fwrite(text.data(), 1, text.size(), stdout); }

void print_json(const Value& value) { print(to_json(value) + "\n"); }

ExitCode topology_command(const Arguments& arguments) {
  const Topology node = topology_for(cluster_options(arguments));
  print(arguments.json ? format_topology_json(node) + "\n" : format_topology(node));
  return ExitCode::done;
}

ExitCode plan_command(const Arguments& arguments) {
  try {
    const DryRun plan = dry_run_of(arguments);
    arguments.json ? print_json(dry_run_json(plan)) : print(format_dry_run(plan));
    return ExitCode::done;
  } catch (const Infeasible& error) {
    if (arguments.json) print_json(infeasible_json(error.what()));
    throw;
  }
}

ExitCode check_command(const Arguments& arguments) {
  CheckOptions options{.cluster = cluster_options(arguments)};
  options.iterations = arguments.iterations.value_or(options.iterations);
  options.tolerance = arguments.tolerance.value_or(options.tolerance);
  const CheckResult result = check_study(
      read_study_or_sweep(arguments.path, arguments.overrides, arguments.registered), options);
  arguments.json ? print_json(check_json(result)) : print(format_check(result));
  if (result.interrupted) return ExitCode::interrupted;
  return result.passed() ? ExitCode::done : ExitCode::failed;
}

ExitCode run_command(const Arguments& arguments) {
  if (arguments.dry_run) return plan_command(arguments);
  return conclude(
      [&] {
        return run(read_study_or_sweep(arguments.path, arguments.overrides, arguments.registered),
                   {arguments.out, cluster_options(arguments)});
      },
      arguments.json);
}

ExitCode resume_command(const Arguments& arguments) {
  ResumeOptions options{.retry_failed = arguments.retry_failed,
                        .cluster = cluster_options(arguments),
                        .registered = arguments.registered,
                        .extend = arguments.extend};
  if (arguments.study.empty()) {
    options.overrides = arguments.overrides;
  } else {
    options.study = read_study_or_sweep(arguments.study, arguments.overrides, arguments.registered);
  }
  return conclude([&] { return resume(arguments.path, options); }, arguments.json);
}

ExitCode replay_command(const Arguments& arguments) {
  const StudyResult result = read_result(arguments.path);
  if (!result.best) throw InvalidInput(std::string(trim(format_best(result))));
  Setup setup = read_setup(arguments.path, arguments.registered);
  Study& study = setup.study;
  if (study.program.empty() && !study.trainable.empty()) study.program = setup.driver;
  study.name += "-replay";
  study.trials = 1;
  study.repeats = 1;
  study.policy = Replay{result.best->schedule};
  const Space changed = with_overrides(study, arguments.overrides, arguments.registered).space;
  for (Stretch& stretch : std::get<Replay>(study.policy).schedule)
    carry_over(stretch.config, /*starts_over=*/true, study.space, changed, Random(study.seed));
  // A changed parameter may be the one that says how long a trial is.
  const TrialResult& winner = result.trials.at(result.best->id);
  const bool ended_there =
      winner.state == TrialState::completed && winner.iterations == result.best->iteration;
  if (settings_of(changed) == settings_of(study.space) || !ended_there)
    study.stop = {.iterations = result.best->iteration};
  return conclude(
      [&] {
        return run(with_overrides(study, arguments.overrides, arguments.registered),
                   {arguments.out, merged(setup.cluster, cluster_options(arguments))});
      },
      arguments.json);
}

ExitCode status_command(const Arguments& arguments) {
  if (arguments.watch) return watch_command(arguments);
  const StudyResult result = read_result(arguments.path);
  const std::optional<Board> board =
      result.state == StudyState::running ? posted_board(arguments.path) : std::nullopt;
  arguments.json ? print_json(status_json(result))
                 : print(format_status(result, board.value_or(Board()).waits));
  return ExitCode::done;
}

ExitCode doctor_command(const Arguments& arguments) {
  const std::vector<Finding> findings = examine_machine(cluster_options(arguments));
  arguments.json ? print_json(findings_json(findings)) : print(format_findings(findings));
  return std::ranges::count(findings, Finding::Level::problem, &Finding::level) > 0
             ? ExitCode::failed
             : ExitCode::done;
}

}  // namespace corral::detail
