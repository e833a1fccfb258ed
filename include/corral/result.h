#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "corral/study.h"

namespace corral {

/// One trial, as the study's records have it. `waiting_for` says why it is not running, if it
/// waits, and `error` why it failed.
struct TrialResult {
  int id = 0;
  TrialState state = TrialState::pending;
  Config config;
  Metrics metrics;  ///< The trial's latest report.
  std::int64_t iterations = 0;
  int attempts = 0;
  std::vector<int> gpus;  ///< The GPUs that it runs on, or last ran on.
  std::string waiting_for;
  std::optional<std::string> error;
  bool out_of_memory = false;     ///< Whether `error` is a lack of GPU memory.
  std::optional<double> score{};  ///< The value that the trial is judged by, if it is finite.
  std::string node{};  ///< The name of the node that has `gpus`. Empty outside a batch job.

  /// The folder of the checkpoint that earned `score`. If that one is not on disk, the folder of
  /// the trial's latest checkpoint that is. Empty if there is none.
  std::filesystem::path checkpoint{};

  /// The values of the secondary objectives and the constrained metrics that it is judged by.
  Metrics values{};
  bool feasible = true;  ///< Whether `values` meet the study's constraints.
};

/// One config's result. In a study with `repeats`, it has the means over the config's trials that
/// have a score and have not failed.
struct Standing {
  int trial = 0;  ///< The one with the best score.
  double value = 0;
  Metrics values{};  ///< As in TrialResult.
  bool feasible = true;
  std::vector<int> repeats{};      ///< Those trials. Empty in a study without `repeats`.
  std::optional<double> spread{};  ///< Their scores' standard deviation, if there are several.
};

/// A study's best trial. `value` is its score, as the trial reported it. In a study with `repeats`
/// it is the best trial of the best config, and `value` is the config's mean.
struct BestTrial {
  int id = 0;
  Config config;
  double value = 0;
  /// The folder of the checkpoint that earned `value`, or empty.
  std::filesystem::path checkpoint;
  std::int64_t iteration = 0;  ///< The iteration whose report gave `value`.
  /// The configs that its weights were trained with. There is more than one only if it descends
  /// from a clone.
  std::vector<Stretch> schedule{};
};

/// How a study's GPU time was spent, in GPU-seconds, over all of its runs.
struct GpuTime {
  double in_steps = 0;   ///< In iterations, from a trial's last answer to its next report.
  double held = 0;       ///< Leased by trials, including their start-up, checkpoints and shutdown.
  double available = 0;  ///< Of all GPUs on the study's nodes, while it ran.
};

/// A snapshot of a study, with its trials in the order of their ids. `simulated` says that its node
/// came from a file or a GPU count.
struct StudyResult {
  std::filesystem::path folder;
  std::string name;
  std::string metric;
  Mode mode = Mode::min;
  bool simulated = false;
  StudyState state = StudyState::running;
  std::vector<TrialResult> trials;

  /// The first of `ranking`, if there is one and it is feasible.
  std::optional<BestTrial> best;
  GpuTime gpu_time{};

  std::vector<SecondaryObjective> secondary_objectives{};
  std::map<std::string, Bounds> constraints{};
  int repeats = 1;

  /// The configs that have a finite score, best first. Those that are not feasible come last, and
  /// before them those that lack the score of some repeat.
  std::vector<Standing> ranking{};

  /// With several objectives, the Pareto front: the feasible configs that no other matches in every
  /// objective and beats in one. Each is given by its `Standing::trial`, in the order of `ranking`.
  std::vector<int> front{};
};

/// Reads a study's folder, while the study runs or afterwards, and changes no record. Throws
/// InvalidInput if the folder holds no study, or one of a newer format.
StudyResult read_result(const std::filesystem::path& folder);

/// The first `count` feasible configs of the study's ranking, or all if it has fewer. Throws as
/// `read_result` does.
std::vector<BestTrial> read_best(const std::filesystem::path& folder, int count);

/// Each varying parameter's share of the effect on an objective, which by default is the first. The
/// shares add up to 1. Throws as `read_result` does, and Error if the trials are too few to tell.
std::map<std::string, double> read_importance(const std::filesystem::path& folder,
                                              const std::string& metric = {});

}  // namespace corral
