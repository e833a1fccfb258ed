#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/process/child.h"

/// What the driver, a launcher and its keepers say to each other.

namespace corral::detail {

/// Covers every message between corral's processes. Raise it when any of them changes.
inline constexpr std::uint32_t kProtocolVersion = 6;

/// Names one start of one group of ranks. Never reused.
using LaunchId = std::uint64_t;

/// What a launcher is started as.
struct Program {
  Command command;
  Environment environment;  ///< Added to the environment that the launcher inherits.
  std::vector<std::string> hidden_variables;  ///< Removed from that environment.

  auto operator<=>(const Program&) const = default;
};

struct RankSpec {
  Environment environment;
  std::vector<int> cpus;      ///< To bind to. Empty leaves the rank unbound.
  std::filesystem::path log;  ///< Gets stdout and stderr. Empty shares the driver's.
  std::string payload;        ///< For the rank's main function.
};

/// What a rank runs. `arena` is an empty memfd that the group's ranks share.
using RankMain = std::function<int(const std::string& payload, Fd arena)>;

/// The driver's first message, sent with its pidfd. The launcher's is its bare protocol version.
struct LauncherSetup {
  Command command;               ///< Starts this program again.
  std::filesystem::path folder;  ///< To remove if the driver dies.
};

/// Sent with the descriptors of the locks that the group holds.
struct LaunchGroup {
  LaunchId id = 0;
  std::vector<RankSpec> ranks;
};

struct KillGroup {
  LaunchId id = 0;
};

/// Tells the launcher to kill what is left and exit.
struct StopLauncher {};

/// The driver sends one each second, and a launcher that is well sends it back.
struct Ping {};

using ToLauncher = std::variant<LaunchGroup, KillGroup, StopLauncher, Ping>;

struct KeeperStarted {
  LaunchId id = 0;
  pid_t pid = 0;
};

struct RankExited {
  LaunchId id = 0;
  int rank = 0;
  ExitStatus status;
};

/// Every process of the group is dead and reaped, unless it is `stuck`.
struct GroupEnded {
  LaunchId id = 0;
  std::string fault;   ///< What went wrong above the ranks, if anything did.
  bool stuck = false;  ///< Some process has outlived SIGKILL, and corral waits for it no longer.
  bool launcher_hung = false;  ///< The group was ended because its launcher had stopped answering.
};

using FromLauncher = std::variant<KeeperStarted, RankExited, GroupEnded, Ping>;

}  // namespace corral::detail
