#include "app/check/trial_runs.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include <fmt/core.h>

#include "actors/driver.h"
#include "actors/job.h"
#include "app/view/progress.h"
#include "runtime/environment.h"
#include "runtime/error_stream.h"
#include "runtime/process/child.h"
#include "runtime/text.h"
#include "study/run/run_study.h"
#include "study/spec/validation.h"
#include "study/store/history.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

/// The nodes of a batch job do not share their temporary folders, but do share the current one.
fs::path check_folder_stem() {
  const bool in_a_job = current_job().has_value();
  const std::string temporary = get_env("TMPDIR").value_or("");
  fs::path parent = temporary.empty() ? "/tmp" : temporary;
  if (in_a_job) parent = fs::current_path();
  if (::access(parent.c_str(), W_OK | X_OK) != 0) {
    throw InvalidInput(fmt::format(
        "the check cannot write its temporary files in {}; {}", parent.string(),
        in_a_job ? "start it in a folder that you can write to, and that all nodes share"
                 : "set TMPDIR to a folder that you can write to"));
  }
  return fs::absolute(parent) / (in_a_job ? ".corral-check-" : "corral-check-");
}

/// A pause for another run would be one more restore than the check has planned.
Cluster cluster_sharing(const fs::path& folder, ClusterOptions options) {
  options.keep_gpus = true;
  const auto allocation = cluster_on_allocation(options, [&] { return folder; });
  return allocation ? *allocation : Cluster(options);
}

/// Keeps what a trial can see of the study, and drops what would end or retry it at random.
Study as_one_trial(Study study, std::int64_t iterations) {
  study.trials = 1;
  study.repeats = 1;
  study.search = RandomSearch();
  study.judge_by = JudgeBy::last;
  study.stop = {.iterations = std::min(iterations, study.stop.iterations.value_or(iterations)),
                .steps = study.stop.steps};
  // With `every`, a trial that saves nothing goes on from where it was, which shows what it lacks.
  study.checkpoint.every = iterations;
  study.checkpoint.keep = 1;
  study.timeout.trial.reset();
  study.timeout.study.reset();
  study.max_failures = 0;
  study.warm = false;
  study.pack = Pack::as_requested;
  study.resources.gpu_share = 1;
  return study;
}

TrialRun read_trial_run(const fs::path& folder) {
  History history(folder);
  const TrialResult& trial = history.result().trials.at(0);
  TrialRun run{.error = trial.error, .out_of_memory = trial.out_of_memory};
  history.each_report([&](const PastReport& report) { run.curve.push_back(report.metrics); });
  return run;
}

}  // namespace

TrialRuns::TrialRuns(const Study& study, std::int64_t iterations, const ClusterOptions& cluster,
                     bool quiet)
    : study_(as_one_trial(study, iterations)),
      cluster_options_(cluster),
      quiet_(quiet),
      folder_(check_folder_stem()),
      cluster_(cluster_sharing(folder_.path(), cluster)) {
  const Nodes& nodes = nodes_of(cluster_);
  check_fit(study, nodes);
  check_trial_code(study, cluster_, nodes[0].simulated);
}

TrialRun TrialRuns::unbroken(const Config& config) {
  return run_anew(following({{.config = config}}), empty_folder());
}

TrialRun TrialRuns::restored(const Config& config, std::int64_t after) {
  const fs::path folder = empty_folder();
  Study study = following({{.config = config}});
  study.stop.iterations = after;
  if (TrialRun first_half = run_anew(study, folder); first_half.error) return first_half;

  study.stop = study_.stop;
  // Other variables give a Python trial another launcher. So its module is imported again, as on a
  // resume, and whatever the import draws at random is drawn again.
  study.env.emplace("RESTORED_BY_CORRAL_CHECK", "1");
  bool saved_state = false;
  {
    Store store(folder, Store::Opening::resume);
    Records records = store.records();
    TrialRecord& trial = records.trials.at(0);
    trial.state = TrialState::paused;
    saved_state = trial.current_checkpoint() != nullptr &&
                  trial.checkpoints.back().place != CheckpointRecord::Place::nowhere;
    run_to_end(study, store, std::move(records));
  }
  TrialRun run = read_trial_run(folder);
  run.saved_state = saved_state;
  return run;
}

TrialRun TrialRuns::cloned(const Config& config, std::int64_t after, const Config& mutated) {
  return run_anew(following({{.config = config}, {.iteration = after, .config = mutated}}),
                  empty_folder());
}

void TrialRuns::announce(const std::string& activity) const {
  if (!quiet_) queue_for_stderr(printable(activity) + "\n");
}

Study TrialRuns::following(std::vector<Stretch> schedule) const {
  Study study = study_;
  study.policy = Replay{std::move(schedule)};
  return study;
}

/// Every run has the same path, and the disk holds the checkpoints of only one.
fs::path TrialRuns::empty_folder() const {
  const fs::path folder = folder_.path() / "study";
  fs::remove_all(folder);
  fs::create_directory(folder);
  return folder;
}

void TrialRuns::run_to_end(const Study& study, Store& store, Records earlier) {
  const Progress::Listener listener{.warning =
                                        [this](const std::string& text) {
                                          if (std::ranges::count(warnings_, text) == 0)
                                            warnings_.push_back(text);
                                        },
                                    .waiting = [this](const std::string& text) { announce(text); },
                                    .interrupted = [] { throw Interrupted("interrupted"); }};
  run_on(cluster_, store, {{study, cluster_options_, this_program()[0]}, std::move(earlier)},
         [&](const Plan& plan, const Nodes& nodes, const StudyFolder& folder) {
           auto progress = std::make_unique<Progress>(plan, nodes, folder, /*quiet=*/true);
           progress->listen(listener);
           return progress;
         });
}

TrialRun TrialRuns::run_anew(const Study& study, const fs::path& folder) {
  {
    Store store(folder, Store::Opening::create);
    run_to_end(study, store);
  }
  return read_trial_run(folder);
}

}  // namespace corral::detail
