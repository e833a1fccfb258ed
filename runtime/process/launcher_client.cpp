#include "runtime/process/launcher_client.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include <fmt/core.h>

#include "corral/codec.h"
#include "runtime/environment.h"
#include "runtime/files.h"
#include "runtime/process/launcher.h"
#include "runtime/process/sweep.h"

namespace corral::detail {
namespace {

constexpr const char* kTagVariable = "CORRAL_LAUNCHER";
constexpr Seconds kDefaultLoadTimeout{
    120};  // Loading LibTorch from a cold network disk takes a while.
constexpr Seconds kNoteAfter{30};
constexpr Seconds kExitTimeout{10};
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
                               const std::filesystem::path& folder, Handler handler)
    : name_(program.command.at(0)),
      tag_(new_tag()),
      handler_(std::move(handler)),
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

  const auto if_silent_for = [&](Seconds time, std::function<void()> act) {
    loop.after(time, [this, act = std::move(act), lifetime = std::weak_ptr(lifetime_)] {
      if (!lifetime.expired() && !has_answered_ && alive()) act();
    });
  };
  const Seconds limit = duration_from_env("CORRAL_LOAD_TIMEOUT", kDefaultLoadTimeout);
  if (program.environment.contains(kAwaitedVariable)) {
    const Seconds time = std::min(limit, kNoteAfter);
    if_silent_for(time, [time, what = program.command.back()] {
      fmt::print(stderr, "corral: {} is still loading after {} s, and corral waits for it.\n", what,
                 time.count());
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
    if (alive()) stop();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "corral: cannot stop %s cleanly: %s\n", name_.c_str(), error.what());
  }
}

void LauncherClient::stop() {
  connection_.send({.bytes = encode(ToLauncher(StopLauncher{})), .fds = {}});
  if (!has_answered_ || !process_.pidfd().wait_readable(deadline_after(kExitTimeout)))
    process_.kill();
  if (!process_.wait().ok()) sweep();
}

void LauncherClient::launch(const LaunchGroup& group, std::vector<Fd> locks) {
  Packet packet{.bytes = encode(ToLauncher(group)), .fds = {}};
  for (const Fd& lock : locks) packet.fds.push_back(lock.duplicate());
  connection_.send(std::move(packet));
  groups_[group.id].locks = std::move(locks);
}

void LauncherClient::kill(LaunchId id) {
  if (!groups_.contains(id)) return;
  // One that has not answered may never do so, and has started nothing yet.
  if (!has_answered_ && groups_.size() == 1) refuse("was stopped while it loaded");
  connection_.send({.bytes = encode(ToLauncher(KillGroup{id})), .fds = {}});
}

void LauncherClient::on_packet(const Packet& packet) {
  if (!refusal_.empty()) return;
  try {
    if (!std::exchange(has_answered_, true)) {
      const auto version = decode<std::uint32_t>(packet.bytes);
      if (version == kProtocolVersion) return;
      refuse(
          fmt::format("speaks protocol version {} and this driver speaks {}; build both with "
                      "the same corral",
                      version, kProtocolVersion));
      return;
    }
    const auto event = decode<FromLauncher>(packet.bytes);
    if (const auto* started = std::get_if<KeeperStarted>(&event)) {
      groups_[started->id].keeper = started->pid;
    } else if (const auto* ended = std::get_if<GroupEnded>(&event)) {
      groups_.erase(ended->id);
    }
    handler_(event);
  } catch (const DecodeError& error) {
    refuse(fmt::format("sent a malformed message ({})", error.what()));
  }
}

void LauncherClient::refuse(const std::string& reason) {
  refusal_ = fmt::format("the program {} {}", name_, reason);
  process_.kill();
}

void LauncherClient::on_exit() {
  const ExitStatus status = process_.wait();
  exit_watch_.reset();
  while (const std::optional<Packet> packet = connection_.try_receive()) on_packet(*packet);
  sweep();
  std::string fault = refusal_;
  if (fault.empty()) {
    fault = has_answered_ ? "the launcher process " + status.describe()
                          : fmt::format("the program {} {} before it answered; {}", name_,
                                        status.describe(), kEntryHint);
  }
  while (!groups_.empty()) {
    const LaunchId id = groups_.extract(groups_.begin()).key();
    handler_(GroupEnded{id, fault});
  }
}

void LauncherClient::sweep() const {
  std::vector<pid_t> keepers;
  for (const auto& entry : groups_) keepers.push_back(entry.second.keeper);
  let_keepers_finish(keepers);
  // The driver may have children of its own, so each orphan must prove to be the launcher's.
  const std::string tag = fmt::format("{}={}", kTagVariable, tag_);
  sweep_children([&](const ProcessInfo& child) {
    const auto in_its_session = [&](const auto& entry) {
      return entry.second.keeper == child.session;
    };
    if (child.session == process_.pid() || std::ranges::any_of(groups_, in_its_session))
      return true;
    const auto environment = try_read_file(fmt::format("/proc/{}/environ", child.pid));
    return environment && environment->find(tag) != std::string::npos;
  });
}

}  // namespace corral::detail
