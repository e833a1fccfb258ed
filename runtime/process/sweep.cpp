#include "runtime/process/sweep.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <map>
#include <thread>
#include <vector>

#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/process/child.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

/// Scans /proc, since not every kernel has /proc/PID/task/TID/children.
std::multimap<pid_t, ProcessInfo> processes_by_parent() {
  std::multimap<pid_t, ProcessInfo> processes;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto pid = parse_number<pid_t>(entry.path().filename().native());
    const auto stat = pid ? try_read_file(entry.path() / "stat") : std::nullopt;
    if (!pid || !stat) continue;
    // "pid (name) state parent group session ...", where the name may hold anything.
    const auto fields = split_words(std::string_view(*stat).substr(stat->rfind(')') + 1));
    if (fields.size() < 4) continue;
    processes.emplace(parse_number<pid_t>(fields[1]).value_or(0),
                      ProcessInfo{.pid = *pid,
                                  .session = parse_number<pid_t>(fields[3]).value_or(0),
                                  .is_stopped = fields[0] == "T"});
  }
  return processes;
}

std::vector<ProcessInfo> list_children(pid_t parent) {
  std::vector<ProcessInfo> children;
  for (const auto& [its_parent, process] : processes_by_parent()) {
    if (its_parent == parent) children.push_back(process);
  }
  return children;
}

}  // namespace

bool reap_by(pid_t child, TimePoint deadline) {
  // It polls, since a pidfd is readable too while a debugger keeps the child from being reaped.
  for (std::chrono::microseconds pause{50}; !try_reap(child);
       pause = std::min<std::chrono::microseconds>(pause * 3 / 2, std::chrono::milliseconds(20))) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

bool has_children() {
  siginfo_t ignored{};
  return ::waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

std::vector<ProcessInfo> stopped_processes() {
  std::vector<ProcessInfo> stopped;
  for (const auto& entry : processes_by_parent()) {
    if (entry.second.is_stopped) stopped.push_back(entry.second);
  }
  return stopped;
}

std::vector<pid_t> descendants_of(pid_t ancestor) {
  std::multimap<pid_t, ProcessInfo> processes = processes_by_parent();
  std::vector<pid_t> family{ancestor};
  for (std::size_t next = 0; next < family.size(); ++next) {
    while (const auto child = processes.extract(family[next])) family.push_back(child.mapped().pid);
  }
  return {family.begin() + 1, family.end()};
}

std::size_t count_siblings() {
  const std::string parent = std::to_string(::getppid());
  const auto listed = try_read_file("/proc/" + parent + "/task/" + parent + "/children");
  return (listed ? split_words(*listed).size() : list_children(::getppid()).size()) - 1;
}

void become_subreaper() {
  if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw_errno("PR_SET_CHILD_SUBREAPER");
}

void let_keepers_finish(const std::vector<pid_t>& keepers) {
  std::vector<Fd> exits;
  for (const pid_t keeper : keepers) {
    siginfo_t ignored{};
    if (keeper <= 0 || ::waitid(P_PID, keeper, &ignored, WEXITED | WNOHANG | WNOWAIT) != 0)
      continue;
    exits.push_back(open_pidfd(keeper));
    ::kill(keeper, SIGTERM);
    ::kill(keeper, SIGCONT);
  }
  const TimePoint deadline = deadline_after(Seconds(1));
  for (const Fd& exit : exits) exit.wait_readable(deadline);
}

std::vector<ProcessInfo> sweep_children(const std::function<bool(const ProcessInfo&)>& should_kill,
                                        TimePoint deadline) {
  while (has_children()) {
    std::vector<ProcessInfo> children = list_children(::getpid());
    std::erase_if(children, std::not_fn(should_kill));
    if (children.empty()) break;
    for (const ProcessInfo& child : children) ::kill(child.pid, SIGKILL);
    const auto is_reaped = [&](const ProcessInfo& child) { return reap_by(child.pid, deadline); };
    if (std::erase_if(children, is_reaped) == 0) return children;
  }
  return {};
}

bool includes_group_of(const std::vector<ProcessInfo>& processes, pid_t keeper) {
  return std::ranges::count(processes, keeper, &ProcessInfo::session) > 0;
}

}  // namespace corral::detail
