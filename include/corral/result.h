#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "corral/study.h"

namespace corral {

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
  std::string node{};  ///< The name of the node that has `gpus`. Empty outside a batch job.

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

/// Reads a study's folder, while it runs or afterwards.
StudyResult read_result(const std::filesystem::path& folder);

}  // namespace corral
