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

/// The metric has not improved by more than `min_delta` for `patience` steps.
struct Plateau {
  double patience = 1;
  double min_delta = 0;
};

/// A trial is complete at its first report that meets any of these, or when its trainable ends.
struct StopRules {
  std::optional<std::int64_t> iterations{};
  std::optional<double> steps{};  ///< Of the study's `unit`.
  std::optional<Duration> time{};
  std::optional<double> target{};  ///< The metric is this good, or better.
  std::optional<Plateau> plateau{};
};

struct CheckpointRules {
  /// Iterations between checkpoints on disk. 0 writes only those that a trial cannot do without.
  /// By default, one every five minutes and whenever the policy has a trial save.
  std::optional<std::int64_t> every{};

  /// How many of a trial's latest stay on disk, beside its best.
  int keep = 1;
};

/// Hard limits, which need nothing from the trial.
struct Timeouts {
  /// An attempt that takes longer for one iteration, or to come to its first report, fails.
  std::optional<Duration> iteration{};

  /// A trial that has run for longer, over all its attempts, fails for good.
  std::optional<Duration> trial{};

  /// One run or resume stops after this long, as if it were interrupted.
  std::optional<Duration> study{};

  /// The time that a trial has to wind up before it is killed.
  Duration grace{10};
};

/// How the latest run or resume of a study stands.
enum class StudyState : std::uint8_t {
  running,
  finished,
  exhausted,  ///< Finished with fewer trials than asked for, as no config was left.
  interrupted,
  timed_out,
  gave_up,  ///< Its first trials all failed in the same way.
  died,     ///< Its driver was killed, or could not go on.
};

std::string_view to_string(StudyState state);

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

}  // namespace corral
