#include "runtime/process/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "corral/codec.h"
#include "runtime/error.h"
#include "runtime/process/output.h"
#include "runtime/process/sweep.h"
#include "runtime/shared_memory.h"

namespace corral::detail {
namespace {

/// Runs a forked process's `body` to its exit. Nothing may unwind into the parent's frames.
[[noreturn]] void exit_with(const char* name, const std::function<int()>& body) {
  ::prctl(PR_SET_NAME, name);
  try {
    exit_now(body());
  } catch (...) {
    fmt::print(stderr, "{}: {}\n", name, current_exception_message());
    exit_now(1);
  }
}

[[noreturn]] void enter_rank(const std::string& payload, Fd arena, const RankMain& rank_main) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // What a killed rank printed is not lost.
  exit_with("corral-rank", [&] { return rank_main(payload, std::move(arena)); });
}

class Keeper {
 public:
  Keeper(const LaunchGroup& group, std::span<const Fd> locks, const KeeperContext& context)
      : group_(group), locks_(locks), context_(context) {}

  void run() {
    ::setsid();
    become_subreaper();
    report(KeeperStarted{group_.id, ::getpid()});
    sigset_t handled;
    ::sigemptyset(&handled);
    ::sigaddset(&handled, SIGCHLD);
    ::sigaddset(&handled, SIGTERM);
    ::pthread_sigmask(SIG_BLOCK, &handled, nullptr);
    start_ranks();
    supervise(Fd::checked(::signalfd(-1, &handled, SFD_CLOEXEC), "signalfd"));
    sweep();
    if (context_.driver_pidfd.wait_readable(Clock::now())) {
      // The launcher would remove the folder, but may have died with the driver.
      std::error_code ignored;
      std::filesystem::remove_all(context_.driver_folder, ignored);
    }
  }

 private:
  void start_ranks() {
    const Fd arena = create_shared_memory(0);
    const pid_t keeper = ::getpid();
    for (const RankSpec& spec : group_.ranks) {
      const pid_t pid = ::fork();
      if (pid < 0) throw_errno("cannot fork a rank");
      if (pid == 0) exit_with("corral-rank", [&]() -> int { become_rank(spec, keeper, arena); });
      ranks_.emplace(pid, static_cast<int>(ranks_.size()));
    }
  }

  [[noreturn]] void become_rank(const RankSpec& spec, pid_t keeper, const Fd& arena) const {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != keeper) exit_now(1);  // It died before the line above.
    ::setpgid(0, 0);                         // A rank that signals its own group spares the keeper.
    sigset_t none;
    ::sigemptyset(&none);
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
    ::close(context_.to_driver.fd().get());
    for (const Fd& lock : locks_) ::fcntl(lock.get(), F_SETFD, 0);
    for (const auto& [name, value] : spec.environment) set_env(name, value);
    if (!spec.cpus.empty()) bind_to(spec.cpus);
    if (!spec.log.empty()) send_output_to(spec.log);

    if (!context_.must_exec()) enter_rank(spec.payload, arena.duplicate(), context_.rank_main);
    const auto [writer, reader] = Channel::pair();
    writer.send(spec.payload, std::span(&arena, 1));
    exec_in_role(context_.command, Role::rank, reader);
  }

  /// Returns when the group must end.
  void supervise(const Fd& signals) {
    std::array<pollfd, 3> watched{{{signals.get(), POLLIN, 0},
                                   {context_.driver_pidfd.get(), POLLIN, 0},
                                   {context_.launcher_pidfd.get(), POLLIN, 0}}};
    while (!ranks_.empty()) {
      if (::poll(watched.data(), watched.size(), -1) < 0) continue;
      if (watched[1].revents != 0 || watched[2].revents != 0) return;
      signalfd_siginfo received{};
      if (::read(signals.get(), &received, sizeof received) < 0) continue;
      const bool ignored =
          context_.ignore_outside_sigterm && std::cmp_not_equal(received.ssi_pid, ::getppid());
      if ((received.ssi_signo == SIGTERM && !ignored) || !reap_exited()) return;
    }
  }

  /// False if a rank failed.
  bool reap_exited() {
    int raw = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &raw, WNOHANG)) > 0;) {
      const auto rank = ranks_.extract(pid);
      if (!rank) continue;  // An adopted orphan.
      const ExitStatus status = ExitStatus::from_wait(raw);
      report(RankExited{group_.id, rank.mapped(), status});
      if (!status.ok()) return false;
    }
    return true;
  }

  /// Waits for as long as any process lives, since the GPUs must stay locked until then.
  void sweep() const {
    constexpr Seconds kRound{1};
    for (const auto& entry : ranks_) ::kill(entry.first, SIGKILL);
    const TimePoint deadline = deadline_after(kRound);
    for (const auto& entry : ranks_) reap_by(entry.first, deadline);
    while (
        !sweep_children([](const ProcessInfo&) { return true; }, deadline_after(kRound)).empty()) {
      // This may outlast the driver, whose output someone may be reading to its end.
      ::close(STDOUT_FILENO);
      ::close(STDERR_FILENO);
    }
  }

  void report(const FromLauncher& event) const { context_.to_driver.send(encode(event)); }

  const LaunchGroup& group_;
  std::span<const Fd> locks_;
  const KeeperContext& context_;
  std::map<pid_t, int> ranks_;
};

}  // namespace

void run_keeper(const LaunchGroup& group, std::span<const Fd> locks, const KeeperContext& context) {
  exit_with("corral-keeper", [&] {
    Keeper(group, locks, context).run();
    return 0;
  });
}

void run_exec_rank(const Channel& from_keeper, const RankMain& rank_main) {
  std::optional<Packet> packet = from_keeper.receive();
  if (!packet || packet->fds.empty()) exit_now(1);
  enter_rank(packet->bytes, std::move(packet->fds[0]), rank_main);
}

}  // namespace corral::detail
