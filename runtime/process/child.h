#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/channel.h"
#include "runtime/process/spawn.h"

namespace corral::detail {

/// The program that plays corral's helper roles: by default the running one.
Command this_program();

/// For a process, such as Python, that cannot play them. Call it before any Cluster is made.
void set_this_program(Command command);

struct ExitStatus {
  int code = 0;
  int signal = 0;

  static ExitStatus from_wait(int status);
  bool ok() const { return code == 0 && signal == 0; }

  /// "exited with status 3", or "was killed by SIGSEGV".
  std::string describe() const;
};

/// A descriptor that polls readable once the process has exited.
Fd open_pidfd(pid_t pid);

/// Waits for a child of this process.
ExitStatus reap(pid_t pid);

/// As `reap`, but gives nothing if it would have to wait. A debugger can keep even a dead child
/// from its parent.
std::optional<ExitStatus> try_reap(pid_t pid);

/// Sends SIGCONT to a child that a signal has stopped, and returns whether it was stopped.
bool continue_if_stopped(pid_t child);

/// What a program is started again to be. It learns this from its environment, so that its
/// arguments stay its own.
enum class Role : std::uint8_t { launcher, rank, probe, monitor, agent, gpu_check };

/// The role given to this process, if any.
std::optional<Role> assigned_role();

/// The variables that give a process this role.
Environment role_variables(Role role);

/// Keeps this process's children from taking its role for theirs.
void hide_role();

/// Takes up the assigned role: returns the channel to the parent, and hides both from children.
Channel accept_role();

/// Replaces this process with `command`, in `role`.
[[noreturn]] void exec_in_role(const Command& command, Role role, const Channel& to_parent);

/// Flushes output and exits without running destructors, which belong to the process forked from.
[[noreturn]] void exit_now(int code);

/// A child process in a session of its own. Destruction kills and reaps it.
class Child {
 public:
  /// Starts one of corral's helpers, with a channel to it. It gets this process's environment, with
  /// `extra` added and `hidden` removed. Throws as `spawn` does.
  ///
  /// If this process dies once this has returned, the kernel kills the helper and its process
  /// group, even if it is still loading the user's program and has run none of corral's code.
  Child(const Command& command, Role role, Environment extra = {},
        const std::vector<std::string>& hidden = {});

  /// Any other program, which has no channel.
  Child(const Command& command, SpawnSetup setup);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  const Fd& pidfd() const { return pidfd_; }

  /// Hands over the channel to the child. Call it once.
  Channel take_channel() { return Channel(std::move(channel_)); }

  void kill(int signal = SIGKILL) const;

  /// Blocks until it has exited.
  ExitStatus wait();

  /// As `try_reap`.
  std::optional<ExitStatus> try_wait();

  /// For a helper that by now watches for this process's death itself, and must clean up after it.
  void let_outlive_parent() const;

 private:
  pid_t pid_ = 0;
  Fd pidfd_;
  Fd channel_;
  std::pair<Fd, Fd> lifeline_;  ///< A pipe, whose read end signals when the write end closes.
  std::optional<ExitStatus> status_;
};

}  // namespace corral::detail
