#pragma once

#include <filesystem>
#include <string>

#include "corral/run.h"
#include "runtime/process/spawn.h"

/// What a command trial's processes are started with.

namespace corral::detail {

/// One attempt of a command trial, the same for all ranks.
struct CommandSpec {
  Command command;  ///< With its placeholders, as is `env`.
  Environment env;
  std::filesystem::path directory;
  std::string metric;
  std::string metric_pattern;
  bool launches_its_ranks = false;
  int max_failures = 0;
  int trial = 0;
  int attempt = 0;
  std::uint64_t seed = 0;
  std::filesystem::path folder;
  Config config;
};

/// All of a rank's environment, given that of its host.
Environment command_environment(const CommandSpec& spec, int rank, int ranks, int port,
                                Environment inherited);

/// Whether the variable tells a rank who or where it is, so that a study must not set it.
bool is_set_for_trials(const std::string& variable);

/// Where a shell in `directory` would find the program, or empty.
std::filesystem::path locate(const std::string& name, const std::filesystem::path& directory,
                             std::string_view search_path);

/// Throws InvalidInput, with the remedy, if the study's command could not be started.
void check_runnable(const Study& study);

}  // namespace corral::detail
