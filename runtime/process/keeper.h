#pragma once

#include <span>

#include "runtime/process/launch.h"

namespace corral::detail {

/// What a keeper takes over from the launcher that forked it.
struct KeeperContext {
  const Channel& to_driver;
  const Fd& driver_pidfd;
  const Fd& launcher_pidfd;
  const std::filesystem::path& driver_folder;
  const RankMain& rank_main;
  const Command& command;  ///< Starts this program again.

  /// Asked in each rank: whether it runs `command` instead of continuing from the fork.
  std::function<bool()> must_exec;

  bool ignore_outside_sigterm;  ///< As in LauncherHooks.
};

/// Starts a group's ranks and reports their exits. Kills them all on SIGTERM, on the first failure,
/// or when the driver or the launcher dies. Exits only after the last descendant, holding `locks`
/// until then. SIGTERM must be blocked on entry.
[[noreturn]] void run_keeper(const LaunchGroup& group, std::span<const Fd> locks,
                             const KeeperContext& context);

/// The entry of a rank that was exec'd.
[[noreturn]] void run_exec_rank(const Channel& from_keeper, const RankMain& rank_main);

}  // namespace corral::detail
