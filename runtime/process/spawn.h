#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "runtime/environment.h"

namespace corral::detail {

/// A program and its arguments. It never meets a shell.
using Command = std::vector<std::string>;

struct SpawnSetup {
  Environment environment;          ///< All of it.
  std::filesystem::path directory;  ///< By default, this process's.

  /// A descriptor here, and its number there. Beyond these it gets only stdout and stderr.
  std::vector<std::pair<int, int>> descriptors;

  /// Otherwise it leads only a process group.
  bool own_session = false;
};

/// Starts a child with no input unless it is given one, and with every signal at its default, but
/// that a job's warning signals stay ignored. Throws InvalidInput if the command cannot be run.
pid_t spawn(const Command& command, const SpawnSetup& setup);

/// The form that exec takes. It points into `strings`.
std::vector<char*> c_strings(const std::vector<std::string>& strings);

}  // namespace corral::detail
