#pragma once

#include <filesystem>
#include <string>

#include "corral/run.h"
#include "runtime/process/spawn.h"
#include "study/kinds/command/placeholders.h"

/// What a command trial's processes are started with.

namespace corral::detail {

/// One attempt of a command trial, the same for all ranks.
struct CommandSpec {
  TrialValues values;
  int attempt = 0;
  Command command;  ///< With its placeholders, as are `env`, `tensorboard` and `save_path`.
  Environment env;
  std::filesystem::path directory;  ///< Where it runs.
  bool launches_its_ranks = false;
  int max_failures = 0;

  std::string metric;
  std::string metric_pattern;
  std::string tensorboard;
  std::string unit;

  std::string save_path;  ///< From the trial's folder. Empty if corral takes no checkpoints.
  std::filesystem::path copies_stem;  ///< As in SaveWatcher.

  /// The checkpoint that it goes on from.
  struct Restored {
    std::filesystem::path folder;  ///< Empty if there is none.
    double step = 0;               ///< In the study's unit.
  } restored;

  Seconds grace{};

  /// As in AttemptSpec.
  struct Gpu {
    double share = 1;
    bool is_measured = false;
  } gpu;
};

/// The program and its arguments.
Command command_line(const CommandSpec& spec);

/// All of a rank's environment, given that of its host. The spec must have its port.
Environment command_environment(const CommandSpec& spec, int rank, int ranks,
                                Environment inherited);

/// The variables that torchrun would give the rank.
Environment torchrun_variables(const CommandSpec& spec, int rank, int ranks);

/// Whether the variable tells a rank who or where it is, so that a study must not set it.
bool is_set_for_trials(const std::string& variable);

/// Where a shell in `directory` would find the program, or empty.
std::filesystem::path locate(const std::string& name, const std::filesystem::path& directory,
                             std::string_view search_path);

/// Throws InvalidInput, with the remedy, if the study's command could not be started.
void check_runnable(const Study& study);

}  // namespace corral::detail
