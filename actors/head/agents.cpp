#include "actors/head/agents.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "corral/actor_errors.h"
#include "corral/codec.h"
#include "runtime/error.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr std::string_view kTransitStem = ".transit-";

int port_from_env() {
  const std::string text = get_env("CORRAL_PORT").value_or("0");
  if (const auto port = parse_number<std::uint16_t>(text)) return *port;
  throw InvalidInput(fmt::format("CORRAL_PORT is '{}'; set it to a TCP port, or unset it", text));
}

Seconds node_timeout() {
  const Seconds timeout = duration_from_env("CORRAL_NODE_TIMEOUT", Seconds(60));
  if (timeout >= Seconds(2)) return timeout;
  throw InvalidInput("CORRAL_NODE_TIMEOUT is under 2 seconds; raise it, or unset it");
}

}  // namespace

/// One srun, whose stdin and stdout are one socket: unlike a pipe, that raises no SIGPIPE.
class Agents::Process {
 public:
  Process(Agents& agents, std::size_t index, const Allocation::Node& node) : name(node.name) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw_errno("socketpair");
    stdio_ = Fd(ends[0]);
    const Fd child_end(ends[1]);
    SpawnSetup setup = agents.allocation_.setup;
    for (const auto& [variable, value] : role_variables(Role::agent))
      setup.environment[variable] = value;
    setup.descriptors = {{child_end.get(), STDIN_FILENO}, {child_end.get(), STDOUT_FILENO}};
    child_ = std::make_unique<Child>(node.command, std::move(setup));
    reading_.emplace(agents.loop_, stdio_.get(), [this, &agents, index] {
      if (const std::optional<std::string> key = read_greeting()) agents.invite(index, *key);
    });
    awaiting_exit_.emplace(agents.loop_, child_->pidfd().get(), [this, &agents, index] {
      awaiting_exit_.reset();
      agents.mark_lost(index, agents.allocation_.describe_exit(child_->wait()));
    });
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  ~Process() {
    constexpr Seconds kExitTimeout{15};
    request_exit();
    if (!child_->pidfd().wait_readable(deadline_after(lost ? Seconds() : kExitTimeout))) cancel();
    child_->pidfd().wait_readable(deadline_after(Seconds(2)));
  }

  void write(std::string_view bytes) const {
    for (ssize_t sent = 0; !bytes.empty() && sent >= 0; bytes.remove_prefix(std::max(sent, 0L)))
      sent = TEMP_FAILURE_RETRY(::send(stdio_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
  }

  void request_exit() const { ::shutdown(stdio_.get(), SHUT_WR); }

  /// The batch system then kills all that the agent has started.
  void cancel() const { child_->kill(SIGTERM); }

  std::string name;
  std::optional<Introduction> introduction;
  bool lost = false;

 private:
  /// A site's prolog may print lines of its own first.
  std::optional<std::string> read_greeting() {
    std::array<char, 4096> chunk{};
    const ssize_t count = ::read(stdio_.get(), chunk.data(), chunk.size());
    output_.append(chunk.data(), std::max(count, 0L));
    const std::size_t start = output_.find(kGreeting);
    const std::size_t end = output_.find('\n', start);
    if (count <= 0 || end != std::string::npos) reading_.reset();
    if (end == std::string::npos) return std::nullopt;
    return output_.substr(0, end).substr(start + kGreeting.size());
  }

  Fd stdio_;
  std::string output_;
  std::unique_ptr<Child> child_;
  std::optional<EventLoop::Watch> reading_;
  std::optional<EventLoop::Watch> awaiting_exit_;
};

Agents::Agents(EventLoop& loop, const AgentOptions& options)
    : loop_(loop),
      allocation_(options.allocation),
      setup_(options.setup),
      timeout_(node_timeout()),
      server_(loop, port_from_env(), timeout_,
              {[this](std::size_t node, std::string_view bytes) { on_message(node, bytes); },
               [this](std::size_t node, const std::string& cause) { mark_lost(node, cause); }}) {
  if (!options.shared.empty())
    transit_.emplace(std::filesystem::absolute(options.shared) / kTransitStem);
  for (const Allocation::Node& node : allocation_.nodes)
    processes_.push_back(std::make_unique<Process>(*this, processes_.size(), node));
  await_introductions();
}

Agents::~Agents() {
  for (const auto& agent : processes_) agent->request_exit();
}

void Agents::start(Handlers handlers) {
  loop_.after({}, [this, handlers = std::move(handlers)] {
    handlers_ = handlers;
    for (const auto& handle : std::exchange(deferred_, {})) handle();
  });
}

std::vector<NodeInfo> Agents::node_infos() const {
  std::vector<NodeInfo> infos;
  for (const auto& agent : processes_) {
    NodeInfo& info =
        infos.emplace_back(std::get<NodeInfo>(agent->introduction.value_or(NodeInfo())));
    info.topology.name = agent->name;
  }
  return infos;
}

void Agents::send(std::size_t node, const ToAgent& message) { server_.send(node, encode(message)); }

std::filesystem::path Agents::transit_file(RefId buffer) const {
  if (!transit_) throw Error("an object cannot leave its node, as there is no shared folder");
  return transit_->location() / std::to_string(buffer);
}

void Agents::remove_transit(const std::filesystem::path& shared,
                            const std::filesystem::path& spared) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(shared, ignored)) {
    const std::filesystem::path name = entry.path().filename();
    if (name.native().starts_with(kTransitStem) && name != spared.filename())
      std::filesystem::remove_all(entry.path(), ignored);
  }
}

void Agents::invite(std::size_t node, const std::string& key) {
  server_.admit(node, key);
  const std::string bytes = encode(
      Invitation{server_.port(), server_.public_key(), timeout_, node, transit_folder(), setup_});
  processes_[node]->write(fmt::format("{}\n{}", bytes.size(), bytes));
}

void Agents::on_message(std::size_t node, std::string_view bytes) {
  std::optional<Introduction>& introduction = processes_[node]->introduction;
  try {
    if (introduction) {
      when_started([this, node, message = decode<FromAgent>(bytes)] {
        handlers_->on_message(node, message);
      });
    } else {
      introduction = decode<Introduction>(bytes);
    }
  } catch (const DecodeError& error) {
    mark_lost(node, fmt::format("its corral is another version ({})", error.what()));
  }
}

void Agents::mark_lost(std::size_t node, const std::string& cause) {
  Process& agent = *processes_[node];
  if (std::exchange(agent.lost, true)) return;
  server_.drop(node);
  agent.cancel();
  if (!agent.introduction) {
    agent.introduction = answer::Refused{
        .message = fmt::format("its agent did not start: {}. Check that the node has {}, and that "
                               "it can reach this machine's TCP port {} (CORRAL_PORT sets it)",
                               cause, this_program()[0], server_.port())};
  }
  when_started([this, node, cause] { handlers_->on_lost(node, cause); });
}

void Agents::await_introductions() {
  constexpr Seconds kNoticeAfter{10};
  constexpr Seconds kStartTimeout{300};
  TimePoint notice_at = deadline_after(kNoticeAfter);
  const TimePoint deadline = deadline_after(kStartTimeout);
  for (std::string absent; !(absent = names_of_absent()).empty(); loop_.run_once()) {
    if (Clock::now() > deadline) throw Error(allocation_.describe_timeout(absent, kStartTimeout));
    if (Clock::now() < notice_at) continue;
    notice_at = kNever;
    fmt::print(stderr, "corral: waiting for the agents on {}\n", absent);
  }
}

/// Throws if an agent has refused.
std::string Agents::names_of_absent() const {
  std::vector<std::string> names;
  for (const auto& agent : processes_) {
    if (!agent->introduction) {
      names.push_back(agent->name);
    } else if (const auto* refused = std::get_if<answer::Refused>(&*agent->introduction)) {
      rethrow({refused->kind, fmt::format("node {}: {}", agent->name, refused->message)});
    }
  }
  return join(names);
}

void Agents::when_started(std::function<void()> handle) {
  if (handlers_) {
    handle();
  } else {
    deferred_.push_back(std::move(handle));
  }
}

}  // namespace corral::detail
