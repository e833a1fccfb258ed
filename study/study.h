#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "corral/actors/cluster.h"
#include "corral/scheduler/plan_spec.h"

namespace corral {

/// A study. Each field is the study file's key of the same name.
struct Study {
  std::string name = "study";
  std::filesystem::path program{};  ///< By default, the running one.
  std::string trainable{};
  std::string python{};  ///< In place of `trainable`. `program` is then the interpreter.
  std::vector<std::string> command{};  ///< In place of `program` and `trainable`.
  std::filesystem::path directory{};   ///< Where trials run. By default, the current one.
  std::map<std::string, std::string> env{};
  std::string metric_pattern{};
  std::string metric{};
  Mode mode = Mode::min;
  JudgeBy judge_by = JudgeBy::last;
  std::string unit{};
  std::vector<std::string> show{};  ///< More metrics for the live view.
  int trials = 1;
  std::uint64_t seed = 0;
  Resources resources{.gpus = 1};
  std::string gpus_parameter{};  ///< If set, this parameter gives each trial's `resources.gpus`.
  std::optional<int> max_concurrent{};
  Space space{};
  std::vector<Config> initial{};
  SearchChoice search{};
  PolicyChoice policy{};
  StopRules stop{};
  CheckpointRules checkpoint{};
  int max_failures = 0;
  Timeouts timeout{};
  int give_up_after = 5;
  std::optional<bool> warm{};  ///< By default, only for a C++ trainable.
};

/// Reads a study file. Each override is "key=value", as for --set. Throws InvalidInput with the
/// file, the line and the likely fix.
Study read_study(const std::filesystem::path& file, const std::vector<std::string>& overrides = {},
                 const Algorithms& registered = {});

struct TrialResult {
  int id = 0;
  TrialState state = TrialState::pending;
  Config config;
  Metrics metrics;  ///< Its latest report.
  std::int64_t iterations = 0;
  int attempts = 0;
  std::vector<int> gpus;  ///< Where it runs, or last ran.
  std::string waiting_for;
  std::optional<std::string> error;
  bool out_of_memory = false;     ///< Whether `error` is a lack of GPU memory.
  std::optional<double> score{};  ///< The value that it is judged by, if that is finite.
  std::string node{};  ///< Slurm's name for the node that has `gpus`. Empty outside Slurm.

  /// The folder with the state that earned `score`. If that is not on disk, the trial's latest that
  /// is. Empty if it has none.
  std::filesystem::path checkpoint{};
};

struct BestTrial {
  int id = 0;
  Config config;
  double value = 0;
  std::filesystem::path checkpoint;  ///< The state that earned `value`. Empty if it is not on disk.
  std::int64_t iteration = 0;        ///< Of the report that gave `value`.
  std::vector<Stretch>
      schedule{};  ///< The configs that led there: more than one only after clones.
};

/// In GPU-seconds, over all of a study's runs.
struct GpuTime {
  double in_steps = 0;   ///< From a trial's being let go on until its next report.
  double held = 0;       ///< By trials, with their starts, saves and ends.
  double available = 0;  ///< On all its nodes, while the study ran.
};

struct StudyResult {
  std::filesystem::path folder;
  std::string name;
  std::string metric;
  Mode mode = Mode::min;
  bool simulated = false;
  StudyState state = StudyState::running;
  std::vector<TrialResult> trials;

  /// Nothing if no trial that has not failed has a finite score.
  std::optional<BestTrial> best;
  GpuTime gpu_time{};
};

struct RunOptions {
  /// The study's folder. By default, corral-runs/NAME-DATE-TIME, or NAME-job-ID under Slurm.
  std::filesystem::path out{};
  ClusterOptions cluster{};

  /// Print nothing on stderr.
  bool quiet = false;
};

/// Runs the study to its end, or until SIGINT or SIGTERM. Failed trials are in the result. Throws
/// InvalidInput or Infeasible, before anything is written, if the study cannot run.
///
/// In a Slurm allocation it uses all of the nodes, stops at Slurm's warning too, and carries on
/// what an earlier run of the job has left in the folder.
StudyResult run(const Study& study, const RunOptions& options = {});

struct ResumeOptions {
  /// Replaces the stored study. Its metric and mode must be the same.
  std::optional<Study> study{};

  /// Changes to that one or to the stored one, each "key=value" as for --set.
  std::vector<std::string> overrides{};

  bool retry_failed = false;

  /// What it leaves at the default is as in the study's last run.
  ClusterOptions cluster{};
  bool quiet = false;

  /// Needed if the stored study has a searcher or a policy of your own.
  Algorithms registered{};
};

/// As `run`, for the study in `folder`: unfinished trials go on from their checkpoints, and new
/// ones start until there are `trials`. Throws InvalidInput if another driver has the folder.
StudyResult resume(const std::filesystem::path& folder, const ResumeOptions& options = {});

/// Reads a study's folder, while it runs or afterwards.
StudyResult read_result(const std::filesystem::path& folder);

}  // namespace corral
