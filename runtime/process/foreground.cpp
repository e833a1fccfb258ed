#include "runtime/process/foreground.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/process/child.h"
#include "runtime/process/sweep.h"

namespace corral::detail {
namespace {

constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;
constexpr int kKilled = 128;

/// SIGCHLD, and the signals that are passed on. Those that stop a job act on this process itself.
sigset_t handled_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM})
    ::sigaddset(&signals, number);
  return signals;
}

int as_a_shell_gives(ExitStatus status) {
  return status.signal == 0 ? status.code : kKilled + status.signal;
}

/// Waits for as long as any process lives, since the GPUs must stay locked until then.
void sweep_all() {
  while (!sweep_children([](const ProcessInfo&) { return true; }, deadline_after(Seconds(1)))
              .empty()) {
  }
}

/// The parent of the ranks. It has a process group of its own, so that it survives a kill of the
/// job.
class Guard {
 public:
  Guard(const Fd& front, const sigset_t& first_mask) : front_(front), first_mask_(first_mask) {
    ::prctl(PR_SET_NAME, "corral-guard");
    become_subreaper();
  }

  void start(const Command& command, const ForegroundRank& rank, std::span<const Fd> locks) {
    const pid_t guard = ::getpid();
    const pid_t pid = ::fork();
    if (pid < 0) throw_errno("cannot fork");
    if (pid > 0) {
      ranks_.insert(pid);
      return;
    }
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != guard) ::_exit(1);  // It died before the line above.
    for (const Fd& lock : locks) ::fcntl(lock.get(), F_SETFD, 0);
    if (!rank.cpus.empty()) bind_to(rank.cpus);
    std::signal(SIGPIPE, SIG_DFL);
    ::pthread_sigmask(SIG_SETMASK, &first_mask_, nullptr);
    ::execvpe(command.at(0).c_str(), c_strings(command).data(),
              c_strings(assignments_of(rank.environment)).data());
    const int error = errno;
    fmt::print(stderr, "corral: cannot run {}: {}\n", command[0],
               std::generic_category().message(error));
    ::_exit(error == ENOENT ? kNotFound : kCannotRun);
  }

  int supervise(Seconds grace) {
    ::setpgid(0, 0);
    const sigset_t handled = handled_signals();
    const Fd signals = Fd::checked(::signalfd(-1, &handled, SFD_CLOEXEC), "signalfd");
    std::array<pollfd, 2> watched{{{signals.get(), POLLIN, 0}, {front_.get(), POLLIN, 0}}};
    while (!ranks_.empty() && Clock::now() < kill_at_ && watched[1].revents == 0) {
      signalfd_siginfo received{};
      if (::poll(watched.data(), watched.size(), poll_timeout_ms(kill_at_)) <= 0 ||
          watched[0].revents == 0 || ::read(signals.get(), &received, sizeof received) < 0)
        continue;
      if (received.ssi_signo == SIGCHLD) {
        reap_exited(grace);
      } else if (std::cmp_equal(received.ssi_pid, ::getppid())) {
        signal_ranks(static_cast<int>(received.ssi_signo));
      }
    }
    return status_;
  }

 private:
  void reap_exited(Seconds grace) {
    int raw = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &raw, WNOHANG)) > 0;) {
      if (ranks_.erase(pid) == 0 || status_ != 0) continue;
      status_ = as_a_shell_gives(ExitStatus::from_wait(raw));
      if (status_ == 0) continue;
      signal_ranks(SIGTERM);
      kill_at_ = deadline_after(grace);
    }
  }

  void signal_ranks(int number) const {
    for (const pid_t rank : ranks_) ::kill(rank, number);
  }

  const Fd& front_;
  sigset_t first_mask_;
  std::set<pid_t> ranks_;
  int status_ = 0;
  TimePoint kill_at_ = kNever;
};

}  // namespace

int run_in_foreground(const Command& command, const std::vector<ForegroundRank>& ranks,
                      std::span<const Fd> locks, const std::filesystem::path& folder,
                      Seconds grace) {
  const sigset_t handled = handled_signals();
  sigset_t first_mask;
  std::signal(SIGCHLD, SIG_DFL);
  ::pthread_sigmask(SIG_BLOCK, &handled, &first_mask);
  become_subreaper();
  const Fd front = open_pidfd(::getpid());
  std::fflush(nullptr);
  const pid_t guard = ::fork();
  if (guard < 0) throw_errno("cannot fork");
  if (guard == 0) {
    int status = kCannotRun;
    try {
      Guard self(front, first_mask);
      for (const ForegroundRank& rank : ranks) self.start(command, rank, locks);
      status = self.supervise(grace);
    } catch (...) {
      fmt::print(stderr, "corral: {}\n", current_exception_message());
    }
    sweep_all();
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
    ::_exit(status);
  }

  std::optional<ExitStatus> status;
  while (!(status = try_reap(guard))) {
    siginfo_t received{};
    // What the terminal sends has reached the ranks already, as they are in this process group.
    if (::sigwaitinfo(&handled, &received) > 0 && received.si_signo != SIGCHLD &&
        (received.si_code != SI_KERNEL || received.si_signo == SIGHUP))
      ::kill(guard, received.si_signo);
  }
  sweep_all();  // The guard may have been killed.
  return as_a_shell_gives(*status);
}

}  // namespace corral::detail
