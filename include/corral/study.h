#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "corral/duration.h"
#include "corral/policies.h"
#include "corral/resources.h"
#include "corral/search.h"

namespace corral {

/// Which of its reports a trial is judged by.
enum class JudgeBy : std::uint8_t { last, best };

/// An objective after the first, which is the study's `metric` and `mode`.
struct SecondaryObjective {
  std::string metric;
  Mode mode = Mode::min;

  bool operator==(const SecondaryObjective&) const = default;
};

/// The range that a constrained metric must lie in, ends included.
struct Bounds {
  std::optional<double> min{};
  std::optional<double> max{};
};

/// A trial has reached a plateau when its metric has not improved by more than `min_delta` for
/// `patience` steps.
struct Plateau {
  double patience = 1;
  double min_delta = 0;
};

/// A trial is complete at its first report that meets any of these rules, or when its trainable
/// ends. `time` is the trial's own running time.
struct StopRules {
  std::optional<std::int64_t> iterations{};
  std::optional<double> steps{};  ///< Of the study's `unit`.
  std::optional<Duration> time{};
  std::optional<double> target{};  ///< The metric is this good, or better.
  std::optional<Plateau> plateau{};
};

/// When checkpoints are written to disk, and how many are kept.
struct CheckpointRules {
  /// Iterations between checkpoints on disk. 0 writes only those that a trial cannot do without. By
  /// default, one is written every five minutes, and whenever the policy asks for one.
  std::optional<std::int64_t> every{};

  /// How many of a trial's latest checkpoints stay on disk, beside its best.
  int keep = 1;

  /// For a command: the file, folder or pattern that it saves to, inside "{trial_dir}".
  std::string path{};

  /// For a command: words that are added when corral has put a checkpoint at `path`.
  std::vector<std::string> resume_args{};
};

/// Hard time limits, which are enforced even if the trial does not respond. Those that are not set
/// do not apply.
struct Timeouts {
  /// An attempt fails if one iteration takes longer than this, or if its first report does.
  std::optional<Duration> iteration{};

  /// A trial that has run for longer, over all its attempts, fails for good.
  std::optional<Duration> trial{};

  /// Each run or resume stops after this long, as if it were interrupted.
  std::optional<Duration> study{};

  /// The time that a trial has to end by itself before it is killed.
  Duration grace{10};
};

/// How many trials run on one GPU.
enum class Pack : std::uint8_t {
  as_requested,  ///< As many as `Resources::gpu_share` allows, which by default is one.
  automatic,     ///< As many as fit and make the study faster. corral measures both.
};

/// The state of a study's latest run or resume.
enum class StudyState : std::uint8_t {
  running,
  finished,
  exhausted,  ///< Finished with fewer trials than asked for, as no config was left.
  interrupted,
  timed_out,
  gave_up,  ///< The first `give_up_after` trials all failed in the same way.
  died,     ///< The driver was killed, or could not go on.
};

/// The enumerator's name, as JSON output has it. The text is never freed.
std::string_view to_string(StudyState state);

/// A study: what to train, over which space, and with which resources. It needs a `metric`, and one
/// of `trainable`, `python` and `command`. The fields are the keys of a study file, which
/// docs/studies.md describes. They are checked by `run` and `dry_run`.
struct Study {
  std::string name = "study";  ///< Names the default output folder.
  /// The program that registers the trainable. By default, the running one.
  std::filesystem::path program{};
  std::string trainable{};  ///< The registered name of a C++ trainable.
  /// A Python trial, as "train.py:train". `program` is then the interpreter.
  std::string python{};
  std::vector<std::string> command{};  ///< A command trial, in place of `program` and `trainable`.
  std::filesystem::path directory{};   ///< Where trials run. By default, the current directory.
  std::map<std::string, std::string> env{};  ///< Variables for every rank.
  std::string metric_pattern{};              ///< Finds reports in a command's output.
  std::string metric{};                      ///< The reported value to optimise.
  Mode mode = Mode::min;
  JudgeBy judge_by = JudgeBy::last;
  std::string unit{};               ///< A reported value to count steps in. By default, iterations.
  std::vector<std::string> show{};  ///< More metrics for the live view.
  int trials = 1;                   ///< How many configs to try, up to 1,000,000.
  std::uint64_t seed = 0;           ///< Fixes each trial's first config and its own seed.
  Resources resources{.gpus = 1};   ///< For each trial.
  std::string gpus_parameter{};     ///< If set, this parameter gives each trial's `resources.gpus`.
  std::optional<int> max_concurrent{};  ///< By default, as many trials as fit.
  Space space{};
  std::vector<Config> initial{};  ///< Configs to try first.
  SearchChoice search{};
  PolicyChoice policy{};
  StopRules stop{};
  CheckpointRules checkpoint{};
  int max_failures = 0;  ///< Retries for each trial.
  Timeouts timeout{};
  int give_up_after = 5;  ///< End a run whose first N trials all fail alike. 0 never does.
  /// Whether one trial's processes serve the next. By default, only for a C++ trainable.
  std::optional<bool> warm{};
  bool in_trial_dir = false;  ///< Each trial's command runs in that trial's own folder.
  std::string tensorboard{};  ///< A command's reports come from the event files below this folder.
  /// Parameters whose whole floats fill a placeholder without a point, as in 1000.
  std::vector<std::string> as_integers{};
  Pack pack = Pack::as_requested;
  std::vector<SecondaryObjective> secondary_objectives{};
  /// By metric. Only a trial that meets them all can be the best, or on the front.
  std::map<std::string, Bounds> constraints{};
  int repeats = 1;       ///< Trials for each config, which is ranked by the mean of their scores.
  int mean_of_last = 1;  ///< With `JudgeBy::last`, a score is the mean of this many reports.
  HelperResources helpers{};
  std::vector<std::string> log_to{};  ///< Trackers that get a run for each trial: mlflow, wandb.
};

/// Reads a study file, in YAML or JSON. Each override is "key=value", as for --set. `registered`
/// has the user's searchers and policies that the file may name. Throws InvalidInput with the file,
/// the line and the likely fix.
Study read_study(const std::filesystem::path& file, const std::vector<std::string>& overrides = {},
                 const Algorithms& registered = {});

}  // namespace corral
