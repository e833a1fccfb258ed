#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "runtime/environment.h"

namespace corral::detail {

/// A program and its arguments. No shell interprets them.
using Command = std::vector<std::string>;

struct SpawnSetup {
  Environment environment;          ///< The child's whole environment.
  std::filesystem::path directory;  ///< The child's working directory. Empty means this process's.

  /// Pairs of a descriptor in this process and the number that it gets in the child. Apart from
  /// these, the child inherits only stdout and stderr.
  std::vector<std::pair<int, int>> descriptors;

  /// Whether the child leads a new session. Otherwise it leads only a new process group.
  bool own_session = false;

  /// The child ignores these signals if this process does. All others are reset to their default.
  std::vector<int> inherited_signals;
};

/// Starts a child, whose stdin is /dev/null unless `setup` gives it one. Throws InvalidInput if the
/// command cannot be run, or MachineFault if the machine cannot run any just now.
pid_t spawn(const Command& command, const SpawnSetup& setup);

/// Binds this process to these CPUs, which must not be none.
void bind_to(const std::vector<int>& cpus);

/// Each variable as "NAME=value".
std::vector<std::string> assignments_of(const Environment& environment);

/// Returns the null-terminated array that exec takes. Its pointers point into `strings`.
std::vector<char*> c_strings(const std::vector<std::string>& strings);

}  // namespace corral::detail
