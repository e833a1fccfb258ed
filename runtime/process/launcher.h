#pragma once

#include <functional>

#include "runtime/process/launch.h"

namespace corral::detail {

/// In the environment of a launcher that is known to answer once it has loaded the user's code. The
/// driver then waits for it without a limit.
inline constexpr const char* kAwaitedVariable = "CORRAL_LAUNCHER_AWAITED";

struct LauncherHooks {
  RankMain rank_main;

  /// Names a reason, other than a second thread, why this process must not fork ranks. Empty if
  /// there is none.
  std::function<std::string()> fork_hazard;

  /// Asked in each forked rank, once its variables are set. If true, it loads the program afresh.
  std::function<bool()> fork_is_unusable;

  /// Whether keepers ignore a SIGTERM that does not come from the launcher.
  bool ignore_outside_sigterm = false;
};

bool has_second_thread();

/// Forks a keeper for each group that the driver asks for, until the driver hangs up or dies.
/// The program is loaded once, here, so a rank starts in milliseconds.
[[noreturn]] void run_launcher(const Channel& to_driver, const LauncherHooks& hooks);

}  // namespace corral::detail
