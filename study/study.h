#pragma once

#include <cstdint>
#include <filesystem>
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
  std::string metric{};
  Mode mode = Mode::min;
  int trials = 1;
  std::uint64_t seed = 0;
  Resources resources{.gpus = 1};
  std::string gpus_parameter{};  ///< If set, this parameter gives each trial's `resources.gpus`.
  std::optional<int> max_concurrent{};
  Space space{};
  PolicyChoice policy{};
  StopRules stop{};
  CheckpointRules checkpoint{};
  int max_failures = 0;
};

/// Reads a study file. Each override is "key=value", as for --set. Throws InvalidInput with the
/// file, the line and the likely fix.
Study read_study(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});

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
};

struct BestTrial {
  int id = 0;
  Config config;
  double value = 0;
  std::filesystem::path checkpoint;  ///< The state that earned `value`. Empty if it is not on disk.
};

struct StudyResult {
  std::filesystem::path folder;
  std::string name;
  std::string metric;
  Mode mode = Mode::min;
  bool simulated = false;
  bool interrupted = false;
  std::vector<TrialResult> trials;

  /// By each trial's latest report. Nothing if no trial that has not failed has a finite score.
  std::optional<BestTrial> best;
};

struct RunOptions {
  /// The study's folder. By default, corral-runs/NAME-DATE-TIME.
  std::filesystem::path out{};
  ClusterOptions cluster{};

  /// Print nothing on stderr.
  bool quiet = false;
};

/// Runs the study to its end, or until SIGINT or SIGTERM. Failed trials are in the result. Throws
/// InvalidInput or Infeasible, before anything is written, if the study cannot run.
StudyResult run(const Study& study, const RunOptions& options = {});

/// Reads a study's folder, while it runs or afterwards.
StudyResult read_result(const std::filesystem::path& folder);

}  // namespace corral
