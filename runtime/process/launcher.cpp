#include "runtime/process/launcher.h"

#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iterator>
#include <map>
#include <system_error>

#include <fmt/core.h>

#include "corral/codec.h"
#include "runtime/overloaded.h"
#include "runtime/process/keeper.h"
#include "runtime/process/sweep.h"

namespace corral::detail {
namespace {

/// How long a sweep may keep the launcher from answering the driver.
constexpr Seconds kSweepTime{0.5};

class Launcher {
 public:
  Launcher(const Channel& to_driver, const LauncherHooks& hooks, Packet setup)
      : to_driver_(to_driver),
        hooks_(hooks),
        setup_(decode<LauncherSetup>(setup.bytes)),
        driver_pidfd_(std::move(setup.fds.at(0))),
        own_pidfd_(open_pidfd(::getpid())) {}

  void run() {
    while (serve_once()) {
    }
    std::vector<pid_t> keepers;
    for (const auto& entry : groups_) keepers.push_back(entry.second.keeper);
    let_keepers_finish(keepers);
    // A driver that has stopped the launcher waits for it, and has given up on what is stuck.
    sweep_children([](const ProcessInfo&) { return true; },
                   stopped_ ? deadline_after(kSweepTime) : kNever);
    // The socket of a dying driver closes a moment before its pidfd says so.
    if (!stopped_ && driver_pidfd_.wait_readable(deadline_after(Seconds(1)))) {
      std::error_code ignored;
      std::filesystem::remove_all(setup_.folder, ignored);
    }
  }

 private:
  struct Group {
    pid_t keeper;
    Fd pidfd;
    std::vector<Fd> locks;
    std::optional<ExitStatus> exit{};  ///< The keeper's. The group stays until it is swept.
  };

  /// False once the driver has gone.
  bool serve_once() {
    // Not an EventLoop: a forked keeper would share its epoll instance.
    std::vector<pollfd> watched{{to_driver_.fd().get(), POLLIN, 0},
                                {driver_pidfd_.get(), POLLIN, 0}};
    std::vector<LaunchId> ids;
    for (const auto& [id, group] : groups_) {
      watched.push_back({group.pidfd.get(), POLLIN, 0});  // Poll skips a closed one.
      ids.push_back(id);
    }
    if (::poll(watched.data(), watched.size(), -1) < 0) return true;
    if (watched[1].revents != 0) return false;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (watched[i + 2].revents != 0) finish(ids[i], deadline_after(kSweepTime));
    }
    if (watched[0].revents == 0) return true;
    std::optional<Packet> packet = to_driver_.receive();
    if (!packet) return false;
    std::visit(Overloaded{[&](const LaunchGroup& group) { launch(group, std::move(packet->fds)); },
                          [&](const KillGroup& group) { kill(group.id); },
                          [&](StopLauncher) { stopped_ = true; }, [&](Ping) { answer_ping(); }},
               decode<ToLauncher>(packet->bytes));
    return !stopped_;
  }

  void launch(const LaunchGroup& group, std::vector<Fd> locks) {
    const bool exec_ranks = must_exec_ranks();
    std::fflush(nullptr);
    const pid_t keeper = ::fork();
    if (keeper == 0) {
      groups_.clear();  // Closes the other groups' locks.
      run_keeper(
          group, locks,
          {to_driver_, driver_pidfd_, own_pidfd_, setup_.folder, hooks_.rank_main, setup_.command,
           [&] { return exec_ranks || hooks_.fork_is_unusable(); }, hooks_.ignore_outside_sigterm});
    }
    if (keeper < 0) {
      report_end(group.id, "cannot fork a keeper: " + std::generic_category().message(errno));
      return;
    }
    groups_.emplace(group.id, Group{keeper, open_pidfd(keeper), std::move(locks)});
  }

  void kill(LaunchId id) const {
    const auto found = groups_.find(id);
    if (found == groups_.end() || found->second.exit) return;
    ::kill(found->second.keeper, SIGTERM);
    ::kill(found->second.keeper, SIGCONT);
  }

  void answer_ping() {
    to_driver_.send(encode(FromLauncher(Ping{})));
    std::vector<LaunchId> unswept;
    for (const auto& [id, group] : groups_) {
      if (!group.pidfd) unswept.push_back(id);
      if (!group.exit) continue_if_stopped(group.keeper);
    }
    for (const LaunchId id : unswept) finish(id, Clock::now());
  }

  /// The group's keeper has exited. If the group is not gone by the deadline, each ping tries
  /// again.
  void finish(LaunchId id, TimePoint deadline) {
    Group& group = groups_.at(id);
    group.pidfd = Fd();
    if (!group.exit) group.exit = try_reap(group.keeper);
    if (!group.exit) return;
    const ExitStatus status = *group.exit;
    const auto is_orphan = [&](const ProcessInfo& child) {
      return std::ranges::none_of(groups_, [&](const auto& entry) {
        return !entry.second.exit && entry.second.keeper == child.pid;
      });
    };
    // A keeper that has failed could not sweep, so the launcher has adopted what it left.
    if (!status.ok() && includes_group_of(sweep_children(is_orphan, deadline), group.keeper))
      return;
    groups_.erase(id);
    report_end(id, status.ok() ? "" : "the group's keeper process " + status.describe());
  }

  void report_end(LaunchId id, std::string fault) const {
    to_driver_.send(encode(FromLauncher(GroupEnded{id, std::move(fault)})));
  }

  bool must_exec_ranks() {
    if (exec_ranks_) return true;
    std::string hazard = hooks_.fork_hazard ? hooks_.fork_hazard() : "";
    if (hazard.empty() && has_second_thread()) hazard = "started a thread";
    if (hazard.empty()) return false;
    fmt::print(stderr,
               "corral: {} {} while it loaded, so each rank loads it afresh. For faster "
               "starts, move that work into the trainable or actor.\n",
               setup_.command.back(), hazard);
    exec_ranks_ = true;
    return true;
  }

  const Channel& to_driver_;
  const LauncherHooks& hooks_;
  LauncherSetup setup_;
  Fd driver_pidfd_;
  Fd own_pidfd_;
  std::map<LaunchId, Group> groups_;
  bool exec_ranks_ = false;
  bool stopped_ = false;
};

}  // namespace

bool has_second_thread() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}) > 1;
}

void run_launcher(const Channel& to_driver, const LauncherHooks& hooks) {
  ::prctl(PR_SET_NAME, "corral-launcher");
  become_subreaper();
  // Keepers inherit the mask, so that none can die of a SIGTERM that comes right after the fork.
  sigset_t blocked;
  ::sigemptyset(&blocked);
  ::sigaddset(&blocked, SIGTERM);
  ::sigaddset(&blocked, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);

  to_driver.send(encode(kProtocolVersion));
  if (std::optional<Packet> setup = to_driver.receive()) {
    Launcher(to_driver, hooks, std::move(*setup)).run();
  }
  exit_now(0);
}

}  // namespace corral::detail
