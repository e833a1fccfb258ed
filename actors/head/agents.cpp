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

int trunk_port() {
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
class Agents::Step {
 public:
  Step(Agents& agents, std::size_t index, const Allocation::Node& node) : name(node.name) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw_errno("socketpair");
    stdio_ = Fd(ends[0]);
    const Fd theirs(ends[1]);
    SpawnSetup setup = agents.allocation_.setup;
    for (const auto& [variable, value] : role_variables(Role::agent))
      setup.environment[variable] = value;
    setup.descriptors = {{theirs.get(), STDIN_FILENO}, {theirs.get(), STDOUT_FILENO}};
    process_ = std::make_unique<Child>(node.command, std::move(setup));
    reading_.emplace(agents.loop_, stdio_.get(), [this, &agents, index] {
      if (const std::optional<std::string> key = read_greeting()) agents.invite(index, *key);
    });
    awaiting_exit_.emplace(agents.loop_, process_->pidfd().get(), [this, &agents, index] {
      awaiting_exit_.reset();
      agents.lose(index, agents.allocation_.describe_exit(process_->wait()));
    });
  }
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  ~Step() {
    constexpr Seconds kTimeToLeave{15};
    dismiss();
    if (!process_->pidfd().wait_readable(deadline_after(lost ? Seconds() : kTimeToLeave))) cancel();
    process_->pidfd().wait_readable(deadline_after(Seconds(2)));
  }

  void write(std::string_view bytes) const {
    for (ssize_t sent = 0; !bytes.empty() && sent >= 0; bytes.remove_prefix(std::max(sent, 0L)))
      sent = TEMP_FAILURE_RETRY(::send(stdio_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
  }

  void dismiss() const { ::shutdown(stdio_.get(), SHUT_WR); }

  /// srun then has Slurm kill all of the step's processes.
  void cancel() const { process_->kill(SIGTERM); }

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
  std::unique_ptr<Child> process_;
  std::optional<EventLoop::Watch> reading_;
  std::optional<EventLoop::Watch> awaiting_exit_;
};

Agents::Agents(EventLoop& loop, const AgentOptions& options)
    : loop_(loop),
      allocation_(options.allocation),
      setup_(options.setup),
      patience_(node_timeout()),
      hub_(loop, trunk_port(), patience_,
           {[this](std::size_t node, std::string_view bytes) { on_message(node, bytes); },
            [this](std::size_t node, const std::string& cause) { lose(node, cause); }}) {
  if (!options.shared.empty())
    transit_.emplace(std::filesystem::absolute(options.shared) / kTransitStem);
  for (const Allocation::Node& node : allocation_.nodes)
    steps_.push_back(std::make_unique<Step>(*this, steps_.size(), node));
  await_introductions();
}

Agents::~Agents() {
  for (const auto& step : steps_) step->dismiss();
}

void Agents::start(Handlers handlers) {
  loop_.after({}, [this, handlers = std::move(handlers)] {
    handlers_ = handlers;
    for (const auto& handle : std::exchange(early_, {})) handle();
  });
}

std::vector<Site> Agents::sites() const {
  std::vector<Site> sites;
  for (const auto& step : steps_) {
    Site& site = sites.emplace_back(std::get<Site>(step->introduction.value_or(Site())));
    site.topology.name = step->name;
  }
  return sites;
}

void Agents::send(std::size_t node, const ToAgent& message) { hub_.send(node, encode(message)); }

std::filesystem::path Agents::transit_file(RefId buffer) const {
  if (!transit_) throw Error("an object cannot leave its node, as there is no shared folder");
  return transit_->path() / std::to_string(buffer);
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
  hub_.admit(node, key);
  const std::string bytes =
      encode(Invitation{hub_.port(), hub_.public_key(), patience_, node, transit_folder(), setup_});
  steps_[node]->write(fmt::format("{}\n{}", bytes.size(), bytes));
}

void Agents::on_message(std::size_t node, std::string_view bytes) {
  std::optional<Introduction>& introduction = steps_[node]->introduction;
  try {
    if (introduction) {
      when_started([this, node, message = decode<FromAgent>(bytes)] {
        handlers_->on_message(node, message);
      });
    } else {
      introduction = decode<Introduction>(bytes);
    }
  } catch (const DecodeError& error) {
    lose(node, fmt::format("its corral is another version ({})", error.what()));
  }
}

void Agents::lose(std::size_t node, const std::string& cause) {
  Step& step = *steps_[node];
  if (std::exchange(step.lost, true)) return;
  hub_.drop(node);
  step.cancel();
  if (!step.introduction) {
    step.introduction = answer::Refused{
        .message = fmt::format("its agent did not start: {}. Check that the node has {}, and that "
                               "it can reach this machine's TCP port {} (CORRAL_PORT sets it)",
                               cause, this_program()[0], hub_.port())};
  }
  when_started([this, node, cause] { handlers_->on_lost(node, cause); });
}

void Agents::await_introductions() {
  constexpr Seconds kWorthSaying{10};
  constexpr Seconds kLongest{300};
  TimePoint say_at = deadline_after(kWorthSaying);
  const TimePoint deadline = deadline_after(kLongest);
  for (std::string absent; !(absent = names_of_absent()).empty(); loop_.run_once()) {
    if (Clock::now() > deadline) throw Error(allocation_.describe_timeout(absent, kLongest));
    if (Clock::now() < say_at) continue;
    say_at = kNever;
    fmt::print(stderr, "corral: waiting for the agents on {}\n", absent);
  }
}

/// Throws if an agent has refused.
std::string Agents::names_of_absent() const {
  std::vector<std::string> names;
  for (const auto& step : steps_) {
    if (!step->introduction) {
      names.push_back(step->name);
    } else if (const auto* refused = std::get_if<answer::Refused>(&*step->introduction)) {
      rethrow({refused->kind, fmt::format("node {}: {}", step->name, refused->message)});
    }
  }
  return join(names);
}

void Agents::when_started(std::function<void()> handle) {
  handlers_ ? handle() : early_.push_back(std::move(handle));
}

}  // namespace corral::detail
