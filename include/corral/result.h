#pragma once

#include <cstdint>
#include <filesystem>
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
};

/// A study's best trial. `value` is its score, as the trial reported it.
struct BestTrial {
  int id = 0;
  Config config;
  double value = 0;
  /// The folder of the checkpoint that earned `value`, or empty.
  std::filesystem::path checkpoint;
  std::int64_t iteration = 0;  ///< The iteration whose report gave `value`.
  std::vector<Stretch>
      /// The configs that its weights were trained with. There is more than one only if it descends
      /// from a clone.
      schedule{};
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

  /// The trial with the best finite score among those that have not failed, if there is one.
  std::optional<BestTrial> best;
  GpuTime gpu_time{};
};

/// Reads a study's folder, while the study runs or afterwards, and changes no record. Throws
/// InvalidInput if the folder holds no study, or one of a newer format.
StudyResult read_result(const std::filesystem::path& folder);

}  // namespace corral
