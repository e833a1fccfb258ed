#include "study/run/run_study.h"

#include <algorithm>

#include <fmt/core.h>

#include "actors/driver.h"
#include "actors/job.h"
#include "runtime/files.h"
#include "runtime/json.h"
#include "runtime/process/child.h"
#include "runtime/text.h"
#include "study/interrupt.h"
#include "study/run/cluster_executor.h"
#include "study/run/folder_claim.h"
#include "study/run/machine_checks.h"
#include "study/run/runner.h"
#include "study/spec/algorithm_settings.h"
#include "study/spec/study_file.h"
#include "study/spec/validation.h"
#include "study/store/reading.h"
#include "tuning/plan/extension.h"
#include "tuning/plan/ranking.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

/// All of the batch job's allocation, whose nodes must share `folder`; or else this machine.
Cluster cluster_for(const ClusterOptions& options, const fs::path& folder) {
  const auto allocation = cluster_on_allocation(options, [&] { return made_folder(folder); });
  return allocation ? *allocation : Cluster(options);
}

/// The job's warning may come while the nodes and the trainable are still starting.
std::unique_ptr<Interrupt> catch_signals_in_a_job() {
  return current_job() ? std::make_unique<Interrupt>() : nullptr;
}

/// A requeued job is nobody's decision to change the study, so it keeps the stored settings.
StudyResult carry_on(const FolderClaim& folder, const Study& study, const RunOptions& options,
                     const MakeObserver& observe) {
  ResumeOptions how{
      .cluster = options.cluster, .quiet = options.quiet, .registered = algorithms_of(study)};
  if (folder.content() == FolderClaim::Content::resubmitted) how.study = study;
  if (folder.content() == FolderClaim::Content::changed && !options.quiet) {
    fmt::print(stderr,
               "warning: the study has changed since this job began it, and goes on as it is "
               "stored; 'corral resume --study' applies changes\n");
  }
  return resume_study(folder.path(), how, observe);
}

/// A searcher or a policy of the user's own that the resume replaces is left out, since it may no
/// longer be at hand.
Setup stored_setup(const fs::path& folder, const ResumeOptions& options) {
  Config stored = read_stored_setup(folder);
  const Setting before = Setting::of(stored.get<Value>("study"), "the stored study");
  Setting after = options.study ? Setting::of(settings_of(*options.study), "the study") : before;
  for (const std::string& assignment : options.overrides) after.override_with(assignment);
  for (const std::string key : {"search", "policy"}) {
    const std::string name = name_in(before.nearest(key));
    if (!is_built_in(name) && (after.find(key) == nullptr || name_in(*after.find(key)) != name))
      stored.set("study." + key, Value());
  }
  Setup setup;
  reading(folder, [&] { setup = load_setup(stored, folder, options.registered); });
  return setup;
}

void require_same_scores(const Study& stored, const Study& study) {
  const auto refuse = [](const std::string& setting) {
    throw InvalidInput(
        fmt::format("the study has {}, which its decisions so far rest on and which cannot change; "
                    "start a new one with 'corral run'",
                    setting));
  };
  if (study.metric != stored.metric || study.mode != stored.mode)
    refuse(fmt::format("metric '{}' and mode {}", stored.metric,
                       stored.mode == Mode::min ? "min" : "max"));
  const Config settings = object_in(settings_of(stored));
  if (study.secondary_objectives != stored.secondary_objectives)
    refuse(fmt::format("metric {} and mode {}", to_json(settings.get<Value>("metric")),
                       to_json(settings.get<Value>("mode"))));
  if (study.mean_of_last != stored.mean_of_last)
    refuse("judge_by " + to_json(settings.get<Value>("judge_by")));
  if (study.repeats != stored.repeats) refuse(fmt::format("repeats {}", stored.repeats));
}

/// `trials_made` counts configs, as `Study::trials` does.
Study changed_study(const Study& stored, const ResumeOptions& options, std::size_t trials_made) {
  Study study =
      with_overrides(options.study.value_or(stored), options.overrides, options.registered);
  require_same_scores(stored, study);
  // A requeued script comes to its earlier rounds again.
  if (current_job().value_or(BatchJob()).restarts > 0 && std::cmp_less(study.trials, trials_made))
    study.trials = stored.trials;
  if (std::cmp_less(study.trials, trials_made)) {
    throw InvalidInput(
        fmt::format("trials is {}, and the study already has {}; it counts them all, so give "
                    "--trials {} or more",
                    study.trials, trials_made, trials_made));
  }
  return study;
}

/// A study that has walked its whole grid walks what a change has added to it, unless told
/// otherwise.
void follow_grid(const Study& before, Study& after, const std::vector<TrialRecord>& trials) {
  const auto is_grid = [](const Study& study) {
    return std::holds_alternative<GridSearch>(study.search) &&
           !std::holds_alternative<Pbt>(study.policy);
  };
  if (!is_grid(before) || !is_grid(after) || after.trials != before.trials) return;
  if (!make_config_source(before, trials).ask(static_cast<int>(trials.size()) / before.repeats))
    after.trials = std::max(after.trials, trials_for_grid(after, trials));
}

/// A study that named no program meant the one that ran it, which this one may not be.
void find_trial_code(Setup& setup, const Cluster& cluster) {
  try {
    check_trial_code(setup.study, cluster, nodes_of(cluster)[0].simulated);
  } catch (const InvalidKey&) {
    const bool is_other = setup.driver != this_program()[0] && fs::exists(setup.driver);
    if (!setup.study.program.empty() || setup.study.trainable.empty() || !is_other) throw;
    setup.study.program = setup.driver;
    check_trial_code(setup.study, cluster, nodes_of(cluster)[0].simulated);
  }
}

/// Says what has stopped the study, and how to go on.
[[noreturn]] void throw_stopped(const Cluster& cluster, Store& store, const std::exception& cause) {
  const StudyFolder& folder = store.folder();
  folder.require_present();  // Whatever has failed, this would be why.
  const std::string failure = health_of(cluster).failure;
  std::string message = folder.for_the_user(failure.empty() ? cause.what() : failure);
  const bool full = is_disk_full(cause) || disk_is_full(folder.path());
  if (full)
    message =
        fmt::format("the disk that holds {} is full: {}", folder.location().string(), message);
  if (!store.holds_a_study()) throw Error(message);
  message +=
      fmt::format("\nThe study is stopped, and keeps what it had stored. {}: {}",
                  full ? "Once there is room" : "To carry on", resume_line(folder.location()));
  throw StudyStopped(message, folder.location());
}

/// As `run_on`, with errors that say how to go on. Returns the result.
StudyResult drive(const Cluster& cluster, Store& store, RunRequest request,
                  const MakeObserver& observe) {
  remove_old_buffer_copies(cluster, store.folder().path());
  try {
    run_on(cluster, store, std::move(request), observe);
  } catch (const InvalidInput&) {
    throw;
  } catch (const std::exception& error) {
    throw_stopped(cluster, store, error);
  }
  return read_result(store.folder().location());
}

}  // namespace

void run_on(const Cluster& cluster, Store& store, RunRequest request, const MakeObserver& observe) {
  const Study& study = request.setup.study;
  const Nodes& nodes = nodes_of(cluster);
  Plan plan(study, abilities_of(study), nodes, std::move(request.earlier));
  store.begin(request.setup, nodes, plan.trials());
  const std::unique_ptr<RunObserver> observer = observe(plan, nodes, store.folder());
  ClusterExecutor executor(plan, cluster, store.folder(), store.identity(), *observer);
  Runner(plan, executor, store, *observer).run(request.retry_failed);
  if (plan.state() == StudyState::died) throw Error(plan.fault());
}

StudyResult run_study(const Study& study, const RunOptions& options, const MakeObserver& observe) {
  validate(study);
  const auto early_warnings = catch_signals_in_a_job();
  FolderClaim folder(study, options);
  if (folder.content() != FolderClaim::Content::other)
    return carry_on(folder, study, options, observe);
  const Cluster cluster = cluster_for(options.cluster, folder.path());
  check_fit(study, nodes_of(cluster));
  check_limits(study, nodes_of(cluster));
  const Interrupt interrupt;
  check_trial_code(study, cluster, nodes_of(cluster)[0].simulated);
  Store store(folder.path(), Store::Opening::create);
  folder.keep();
  return drive(cluster, store, {.setup = {study, options.cluster, this_program()[0]}}, observe);
}

StudyResult resume_study(const fs::path& folder, const ResumeOptions& options,
                         const MakeObserver& observe) {
  const auto early_warnings = catch_signals_in_a_job();
  Store store(folder, Store::Opening::resume);
  const Setup stored = stored_setup(folder, options);
  Records records = store.records();
  Setup setup{changed_study(stored.study, options, records.trials.size() / stored.study.repeats),
              merged(stored.cluster, options.cluster), stored.driver};
  const Study& study = setup.study;
  validate(study);
  follow_grid(stored.study, setup.study, records.trials);
  const Objective objective = objective_of(study);
  if (options.extend != 0) extend_best(options.extend, objective, study.stop, records.trials);

  const Cluster cluster = cluster_for(setup.cluster, folder);
  check_fit(study, nodes_of(cluster));
  const auto runs_again = [&](const TrialRecord& trial) {
    return !trial.finished() || (options.retry_failed && trial.state == TrialState::failed);
  };
  for (TrialRecord& trial : records.trials) {
    if (!runs_again(trial)) continue;
    // A config's trials may be drawn again only all together.
    const bool starts_over = std::ranges::all_of(
        repeats_of(objective, std::span(records.trials), trial.id), [&](const TrialRecord& repeat) {
          return runs_again(repeat) && repeat.checkpoints.empty() &&
                 (repeat.iterations == 0 || repeat.finished());
        });
    const auto adapt = [&](Config& config) {
      carry_over(config, starts_over, stored.study.space, study.space,
                 config_stream(study.seed, trial.id / study.repeats));
    };
    adapt(trial.config);
    if (trial.first_config) adapt(*trial.first_config);
    // Only the policy that holds a trial would wake it.
    trial.held = trial.held && !std::holds_alternative<Fifo>(study.policy) &&
                 settings_of(study.policy) == settings_of(stored.study.policy);
    check_fit(study, nodes_of(cluster), trial);
  }
  check_limits(study, nodes_of(cluster));
  const Interrupt interrupt;
  find_trial_code(setup, cluster);
  return drive(cluster, store, {setup, std::move(records), options.retry_failed}, observe);
}

std::string resume_line(const fs::path& folder) {
  return "corral resume " + shell_word(folder.string().starts_with('-') ? "." / folder : folder);
}

}  // namespace corral::detail
