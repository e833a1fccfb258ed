#pragma once

#include <span>
#include <vector>

#include "runtime/fd.h"
#include "runtime/process/spawn.h"

namespace corral::detail {

struct ForegroundRank {
  Environment environment;  ///< All of it.
  std::vector<int> cpus;    ///< To bind to. Empty leaves the rank unbound.
};

/// Runs the command once for each rank, as a shell would: with this process's terminal, open files
/// and process group. A signal that is sent to this process is passed on. When one rank fails, the
/// others are sent SIGTERM, and killed after `grace`. Returns the first failure's status as a shell
/// gives it, or 0.
///
/// Nothing that the command starts outlives this call, or this process. A guard process sees to
/// that, keeps `locks` open until the last is dead, and then removes `folder`. This process must
/// have no other children, and its other threads must block all signals.
int run_in_foreground(const Command& command, const std::vector<ForegroundRank>& ranks,
                      std::span<const Fd> locks, const std::filesystem::path& folder,
                      Seconds grace);

}  // namespace corral::detail
