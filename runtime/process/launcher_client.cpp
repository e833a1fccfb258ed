#include "runtime/process/launcher_client.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "corral/codec.h"
#include "runtime/environment.h"
#include "runtime/error_stream.h"
#include "runtime/files.h"
#include "runtime/process/launcher.h"

namespace corral::detail {
namespace {

constexpr const char* kTagVariable = "CORRAL_LAUNCHER";
constexpr Seconds kDefaultLoadTimeout{
    120};  // Loading LibTorch from a cold network disk takes a while.
constexpr Seconds kNoteAfter{30};
constexpr Seconds kExitTimeout{3};
constexpr Seconds kBeat{1};
constexpr Seconds kDefaultKillTimeout{30};  // Freeing a large pinned or GPU memory takes seconds.
constexpr int kBeatsBeforeNote = 5;

/// How long a sweep may hold the loop up.
constexpr Seconds kLongestSweep{1};
constexpr std::string_view kEntryHint =
    "its main() must begin with corral::main() or corral::init(), and it may use no GPU before "
    "that";

Environment with_tag(Environment variables, const std::string& tag) {
  variables[kTagVariable] = tag;
  return variables;
}

std::string new_tag() {
  static std::atomic<int> launchers = 0;
  return fmt::format("{}.{}.", ::getpid(), ++launchers);
}

}  // namespace

LauncherClient::LauncherClient(EventLoop& loop, const Program& program,
                               const std::filesystem::path& folder, Handlers handlers)
    : loop_(loop),
      patience_(static_cast<int>(std::ceil(
          std::min(duration_from_env("CORRAL_KILL_TIMEOUT", kDefaultKillTimeout) / kBeat, 1e9)))),
      name_(program.command.at(0)),
      tag_(new_tag()),
      handlers_(std::move(handlers)),
      process_(program.command, Role::launcher, with_tag(program.environment, tag_),
               program.hidden_variables),
      connection_(loop, process_.take_channel(), [this](const std::optional<Packet>& packet) {
        if (packet) on_packet(*packet);
      }) {
  become_subreaper();
  exit_watch_.emplace(loop, process_.pidfd().get(), [this] { on_exit(); });
  Packet setup{.bytes = encode(LauncherSetup{program.command, folder}), .fds = {}};
  setup.fds.push_back(open_pidfd(::getpid()));
  connection_.send(std::move(setup));
  beat();

  const auto if_silent_for = [&](Seconds time, std::function<void()> act) {
    loop.after(time, [this, act = std::move(act), lifetime = std::weak_ptr(lifetime_)] {
      if (!lifetime.expired() && !has_answered_ && alive()) act();
    });
  };
  const Seconds limit = duration_from_env("CORRAL_LOAD_TIMEOUT", kDefaultLoadTimeout);
  if (program.environment.contains(kAwaitedVariable)) {
    const Seconds time = std::min(limit, kNoteAfter);
    if_silent_for(time, [time, what = program.command.back()] {
      queue_for_stderr(
          fmt::format("corral: {} is still loading after {} s, and corral waits for it.\n", what,
                      time.count()));
    });
  } else {
    if_silent_for(limit, [this, limit] {
      refuse(fmt::format("did not answer within {} s (CORRAL_LOAD_TIMEOUT); {}", limit.count(),
                         kEntryHint));
    });
  }
}

LauncherClient::~LauncherClient() {
  try {
    if (exit_watch_) stop();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "corral: cannot stop %s cleanly: %s\n", name_.c_str(), error.what());
  }
}

void LauncherClient::stop() {
  connection_.send({.bytes = encode(ToLauncher(StopLauncher{})), .fds = {}});
  continue_if_stopped(process_.pid());
  if (!has_answered_ || !process_.pidfd().wait_readable(deadline_after(kExitTimeout))) {
    process_.kill();
    process_.pidfd().wait_readable(deadline_after(kLongestSweep));
  }
  const std::optional<ExitStatus> status = process_.try_wait();
  if (status && !status->ok()) sweep(deadline_after(kLongestSweep));
}

void LauncherClient::launch(const LaunchGroup& group, std::vector<Fd> locks) {
  Packet packet{.bytes = encode(ToLauncher(group)), .fds = {}};
  for (const Fd& lock : locks) packet.fds.push_back(lock.duplicate());
  connection_.send(std::move(packet));
  groups_[group.id].locks = std::move(locks);
}

void LauncherClient::kill(LaunchId id) {
  const auto found = groups_.find(id);
  if (found == groups_.end()) return;
  if (!found->second.beats_since_kill) found->second.beats_since_kill = 0;
  // One that has not answered may never do so, and has started nothing yet.
  if (!has_answered_ && groups_.size() == 1) refuse("was stopped while it loaded");
  connection_.send({.bytes = encode(ToLauncher(KillGroup{id})), .fds = {}});
}

void LauncherClient::on_packet(const Packet& packet) {
  if (!fault_.empty()) return;
  unanswered_pings_ = 0;
  try {
    if (!std::exchange(has_answered_, true)) {
      const auto version = decode<std::uint32_t>(packet.bytes);
      if (version == kProtocolVersion) {
        process_.let_outlive_parent();
        return;
      }
      refuse(
          fmt::format("speaks protocol version {} and this driver speaks {}; build both with "
                      "the same corral",
                      version, kProtocolVersion));
      return;
    }
    const auto event = decode<FromLauncher>(packet.bytes);
    if (const auto* started = std::get_if<KeeperStarted>(&event)) {
      if (groups_.contains(started->id)) groups_[started->id].keeper = started->pid;
    } else if (const auto* exited = std::get_if<RankExited>(&event)) {
      if (groups_.contains(exited->id))
        handlers_.on_exited(*exited);  // Or else it was given up on as stuck.
    } else if (const auto* ended = std::get_if<GroupEnded>(&event)) {
      if (groups_.erase(ended->id) > 0) handlers_.on_ended(*ended);
    }
  } catch (const DecodeError& error) {
    refuse(fmt::format("sent a malformed message ({})", error.what()));
  }
}

void LauncherClient::refuse(const std::string& reason) {
  fault_ = fmt::format("the program {} {}", name_, reason);
  process_.kill();
  for (auto& entry : groups_) entry.second.beats_since_kill = 0;
}

void LauncherClient::on_exit() {
  const ExitStatus status = process_.try_wait().value_or(ExitStatus{.signal = SIGKILL});
  exit_watch_.reset();
  while (const std::optional<Packet> packet = connection_.try_receive()) on_packet(*packet);
  if (fault_.empty()) {
    fault_ = has_answered_ ? "the launcher process " + status.describe()
                           : fmt::format("the program {} {} before it answered; {}", name_,
                                         status.describe(), kEntryHint);
  }
  for (auto& entry : groups_) entry.second.beats_since_kill = 0;
  end_swept_groups(deadline_after(kLongestSweep));
}

void LauncherClient::beat() {
  if (alive()) check_launcher();
  if (!exit_watch_ && has_groups()) end_swept_groups(Clock::now());
  check_killed_groups();
  if (++beats_ % kBeatsBeforeNote == 0 && has_groups()) tell_of_stopped_ranks();
  loop_.after(kBeat, [this, lifetime = std::weak_ptr(lifetime_)] {
    if (!lifetime.expired()) beat();
  });
}

void LauncherClient::check_launcher() {
  const bool is_silent = !has_answered_ || unanswered_pings_ > 0;
  if (is_silent && continue_if_stopped(process_.pid())) {
    queue_for_stderr(fmt::format(
        "corral: its launcher, process {}, had been stopped, and is continued\n", process_.pid()));
  }
  if (!has_answered_) return;
  if (unanswered_pings_ >= patience_) {
    refuse(fmt::format("has not answered as a launcher for {} s (CORRAL_KILL_TIMEOUT)", patience_));
    queue_for_stderr(fmt::format("corral: {}, and is killed\n", fault_));
  } else if (unanswered_pings_++ == 0) {
    connection_.send({.bytes = encode(ToLauncher(Ping{})), .fds = {}});
  } else if (unanswered_pings_ == kBeatsBeforeNote) {
    queue_for_stderr(
        fmt::format("corral: its launcher, process {}, does not answer, and is given {} s\n",
                    process_.pid(), patience_));
  }
}

void LauncherClient::check_killed_groups() {
  // A launcher that is loading or silent has not heard of the kill, so the ranks are not to blame.
  if (alive() && (!has_answered_ || unanswered_pings_ > 1)) return;
  for (auto next = groups_.begin(); next != groups_.end();) {
    auto& [id, group] = *next++;
    if (!group.beats_since_kill) continue;
    const int beats = ++*group.beats_since_kill;
    if (beats == kBeatsBeforeNote) {
      queue_for_stderr(
          fmt::format("corral: the processes of session {} have been killed and are still there; "
                      "they are given {} s (CORRAL_KILL_TIMEOUT)\n",
                      group.keeper, patience_));
    }
    if (beats <= patience_) continue;
    const GroupEnded ended{
        id, fmt::format("a process that cannot be killed ('ps -s {}')", group.keeper), true};
    groups_.erase(ended.id);
    handlers_.on_ended(ended);
  }
}

/// Whoever has stopped a rank may mean to, so it is not continued.
void LauncherClient::tell_of_stopped_ranks() {
  std::vector<ProcessInfo> processes;
  try {
    processes = stopped_processes();
  } catch (const std::filesystem::filesystem_error&) {
    return;  // A lack of descriptors is reported by those who need them.
  }
  std::map<pid_t, int> earlier = std::exchange(stopped_, {});
  for (const ProcessInfo& process : processes) {
    const auto is_its_group = [&](const auto& entry) {
      return entry.second.keeper == process.session;
    };
    if (std::ranges::none_of(groups_, is_its_group)) continue;
    stopped_[process.pid] = earlier[process.pid] + 1;
    if (stopped_[process.pid] != 2) continue;
    queue_for_stderr(
        fmt::format("corral: process {0} of a trial or an actor has been stopped; 'kill -CONT {0}' "
                    "continues it\n",
                    process.pid));
  }
}

/// For when the launcher has died, and so cannot say which groups have ended.
void LauncherClient::end_swept_groups(TimePoint deadline) {
  const std::vector<ProcessInfo> survivors = sweep(deadline);
  for (auto next = groups_.begin(); next != groups_.end();) {
    const auto group = next++;
    if (includes_group_of(survivors, group->second.keeper)) continue;
    handlers_.on_ended({.id = groups_.extract(group).key(),
                        .fault = fault_,
                        .launcher_hung = unanswered_pings_ >= patience_});
  }
}

std::vector<ProcessInfo> LauncherClient::sweep(TimePoint deadline) const {
  std::vector<pid_t> keepers;
  for (const auto& entry : groups_) keepers.push_back(entry.second.keeper);
  if (Clock::now() < deadline) let_keepers_finish(keepers);
  // The driver may have children of its own, so each orphan must prove to be the launcher's.
  const std::string tag = fmt::format("{}={}", kTagVariable, tag_);
  const auto is_the_launchers = [&](const ProcessInfo& child) {
    const auto in_its_session = [&](const auto& entry) {
      return entry.second.keeper == child.session;
    };
    if (child.pid == process_.pid()) return false;  // `process_` reaps it.
    if (child.session == process_.pid() || std::ranges::any_of(groups_, in_its_session))
      return true;
    const auto environment = try_read_file(fmt::format("/proc/{}/environ", child.pid));
    return environment && environment->find(tag) != std::string::npos;
  };
  return sweep_children(is_the_launchers, deadline);
}

}  // namespace corral::detail
