#include "runtime/process/child.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <iostream>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr const char* kRoleVariable = "CORRAL_ROLE";
constexpr const char* kChannelVariable = "CORRAL_CHANNEL";
constexpr std::array<std::string_view, 6> kRoleNames{"launcher", "rank",  "probe",
                                                     "monitor",  "agent", "gpu-check"};

Command& program_override() {
  static Command command;
  return command;
}

std::string name_of(Role role) {
  return std::string(kRoleNames.at(static_cast<std::size_t>(role)));
}

}  // namespace

Command this_program() {
  return program_override().empty() ? Command{std::filesystem::read_symlink("/proc/self/exe")}
                                    : program_override();
}

void set_this_program(Command command) {
  if (program_override() != command) program_override() = std::move(command);
}

ExitStatus ExitStatus::from_wait(int status) {
  if (WIFSIGNALED(status)) return {.code = 0, .signal = WTERMSIG(status)};
  return {.code = WEXITSTATUS(status), .signal = 0};
}

std::string ExitStatus::describe() const {
  if (signal == 0) return fmt::format("exited with status {}", code);
  const char* name = ::sigabbrev_np(signal);
  if (name == nullptr) return fmt::format("was killed by signal {}", signal);
  return fmt::format("was killed by signal {} (SIG{})", signal, name);
}

Fd open_pidfd(pid_t pid) {
  const long pidfd = ::syscall(SYS_pidfd_open, pid, 0);
  return Fd::checked(pidfd, errno == ENOSYS ? "pidfd_open (corral needs Linux 5.3)" : "pidfd_open");
}

ExitStatus reap(pid_t pid) {
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(pid, &status, 0));
  return ExitStatus::from_wait(status);
}

std::optional<ExitStatus> try_reap(pid_t pid) {
  int status = 0;
  if (::waitpid(pid, &status, WNOHANG) == 0) return std::nullopt;
  return ExitStatus::from_wait(status);
}

bool continue_if_stopped(pid_t child) {
  siginfo_t stop{};
  ::waitid(P_PID, child, &stop, WSTOPPED | WNOHANG | WNOWAIT);
  return stop.si_pid == child && ::kill(child, SIGCONT) == 0;
}

std::optional<Role> assigned_role() {
  const auto* found = std::ranges::find(kRoleNames, get_env(kRoleVariable).value_or(""));
  if (found == kRoleNames.end()) return std::nullopt;
  return static_cast<Role>(found - kRoleNames.begin());
}

Environment role_variables(Role role) { return {{kRoleVariable, name_of(role)}}; }

void hide_role() {
  unset_env(kRoleVariable);
  unset_env(kChannelVariable);
}

Channel accept_role() {
  const int fd = parse_number<int>(get_env(kChannelVariable).value_or("")).value_or(-1);
  if (::fcntl(fd, F_SETFD, FD_CLOEXEC) != 0) {
    throw Error(
        fmt::format("{} is set, but corral did not start this process; unset it", kRoleVariable));
  }
  hide_role();
  return Channel(Fd(fd));
}

void exec_in_role(const Command& command, Role role, const Channel& to_parent) {
  ::fcntl(to_parent.fd().get(), F_SETFD, 0);
  set_env(kRoleVariable, name_of(role));
  set_env(kChannelVariable, std::to_string(to_parent.fd().get()));
  ::execvp(command.at(0).c_str(), c_strings(command).data());
  throw_errno("cannot run " + command[0]);
}

void exit_now(int code) {
  std::cout.flush();
  std::fflush(nullptr);
  ::_exit(code);
}

Child::Child(const Command& command, Role role, Environment extra,
             const std::vector<std::string>& hidden) {
  constexpr int kChildFd = 3;
  constexpr int kLifelineFd = 4;
  extra[kRoleVariable] = name_of(role);
  extra[kChannelVariable] = std::to_string(kChildFd);
  extra.merge(current_environment());
  for (const std::string& name : hidden) extra.erase(name);
  const auto [ours, theirs] = Channel::pair();
  channel_ = ours.fd().duplicate();
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("pipe");
  lifeline_ = {Fd(ends[0]), Fd(ends[1])};
  pid_ = spawn(command, {.environment = extra,
                         .descriptors = {{theirs.fd().get(), kChildFd}, {ends[0], kLifelineFd}},
                         .own_session = true});
  // PR_SET_PDEATHSIG would do as much, but only the child itself can ask for that.
  ::fcntl(ends[0], F_SETOWN, -pid_);
  ::fcntl(ends[0], F_SETSIG, SIGKILL);
  ::fcntl(ends[0], F_SETFL, O_ASYNC);
  pidfd_ = open_pidfd(pid_);
}

Child::Child(const Command& command, SpawnSetup setup) {
  setup.own_session = true;
  pid_ = spawn(command, setup);
  pidfd_ = open_pidfd(pid_);
}

Child::~Child() {
  if (status_) return;
  kill();
  // A process stuck inside a broken GPU driver ignores SIGKILL, and must not take us with it.
  if (pidfd_.wait_readable(deadline_after(Seconds(2)))) try_wait();
}

void Child::kill(int signal) const {
  if (!status_) ::kill(pid_, signal);
}

ExitStatus Child::wait() {
  if (!status_) status_ = reap(pid_);
  return *status_;
}

std::optional<ExitStatus> Child::try_wait() {
  if (!status_) status_ = try_reap(pid_);
  return status_;
}

/// A helper that has been stopped could not clean up, so the parent's death now continues it.
void Child::let_outlive_parent() const { ::fcntl(lifeline_.first.get(), F_SETSIG, SIGCONT); }

}  // namespace corral::detail
