#include "runtime/process/spawn.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <system_error>

#include <fmt/core.h>

#include "runtime/error.h"

namespace corral::detail {

pid_t spawn(const Command& command, const SpawnSetup& setup) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  int highest = STDERR_FILENO;
  for (const auto& [here, there] : setup.descriptors) {
    ::posix_spawn_file_actions_adddup2(&actions, here, there);
    highest = std::max(highest, there);
  }
  if (std::ranges::count(setup.descriptors, STDIN_FILENO, &std::pair<int, int>::second) == 0)
    ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, highest + 1);
  if (!setup.directory.empty())
    ::posix_spawn_file_actions_addchdir_np(&actions, setup.directory.c_str());

  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  for (const int number : setup.inherited_signals) ::sigdelset(&signals, number);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  constexpr unsigned kSignals = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF;
  ::posix_spawnattr_setflags(&attributes, setup.own_session ? kSignals | POSIX_SPAWN_SETSID
                                                            : kSignals | POSIX_SPAWN_SETPGROUP);

  const std::vector<std::string> variables = assignments_of(setup.environment);
  pid_t pid = 0;
  const int error = ::posix_spawnp(&pid, command.at(0).c_str(), &actions, &attributes,
                                   c_strings(command).data(), c_strings(variables).data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (is_shortage(error)) throw_errno("cannot run " + command[0], error);
  if (error != 0) {
    throw InvalidInput(
        fmt::format("cannot run {}: {}", command[0], std::generic_category().message(error)));
  }
  return pid;
}

void bind_to(const std::vector<int>& cpus) {
  std::vector<cpu_set_t> sets((std::ranges::max(cpus) / CPU_SETSIZE) + 1);
  const std::size_t size_bytes = sets.size() * sizeof(cpu_set_t);
  for (const int cpu : cpus) CPU_SET_S(cpu, size_bytes, sets.data());
  // If the cpuset has shrunk since discovery, running unbound beats not running.
  ::sched_setaffinity(0, size_bytes, sets.data());
}

std::vector<std::string> assignments_of(const Environment& environment) {
  std::vector<std::string> assignments;
  for (const auto& [name, value] : environment)
    assignments.push_back(fmt::format("{}={}", name, value));
  return assignments;
}

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace corral::detail
