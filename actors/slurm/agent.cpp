#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <iostream>
#include <map>

#include <fmt/core.h>

#include "actors/agent/messages.h"
#include "actors/head/buffer_pool.h"
#include "actors/job.h"
#include "corral/actor_errors.h"
#include "corral/codec.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/trunk.h"
#include "scheduler/topology/node_choice.h"

namespace corral::detail {
namespace {

std::atomic<int> warning_bell = -1;

/// A descriptor that is readable once Slurm has signalled.
Fd catch_warnings() {
  Fd bell = Fd::checked(::eventfd(0, EFD_CLOEXEC), "eventfd");
  warning_bell = bell.get();
  struct sigaction action{};
  action.sa_handler = [](int) { ::eventfd_write(warning_bell, 1); };
  action.sa_flags = SA_RESTART;
  for (const auto& signals : {kWarningSignals, kEndingSignals}) {
    for (const int number : signals) ::sigaction(number, &action, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);
  return bell;
}

/// Nothing if the head has gone.
std::optional<Invitation> greet_head(const KeyPair& keys) {
  std::cout << kGreeting << keys.public_key << '\n' << std::flush;
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  std::size_t size = 0;
  if (!(std::cin >> size).ignore()) return std::nullopt;
  std::string bytes(size, '\0');
  if (!std::cin.read(bytes.data(), std::ssize(bytes))) return std::nullopt;
  return decode<Invitation>(bytes);
}

/// The head has only just made `transit`, under a random name, so no copy of it can be here.
void require_shared(const std::filesystem::path& transit, std::size_t node) {
  try {
    write_synced(transit / fmt::format("node-{}", node), bytes_of("here"));
  } catch (const Error& error) {
    throw InvalidInput(
        fmt::format("the study's folder {} is not on a file system that all nodes share ({}); "
                    "choose another --out",
                    transit.parent_path().string(), error.what()));
  }
}

class Agent {
 public:
  Agent(const Invitation& invitation, const KeyPair& keys, const Fd& warnings)
      : last_peer_(first_peer_of(invitation.node)),
        accepting_(loop_, listener_.fd().get(), [this] { accept(); }),
        awaiting_end_(loop_, STDIN_FILENO, [this] { status_ = 0; }),
        buffers_(loop_, invitation.setup.store_bytes) {
    const Introduction introduction = set_up(invitation);
    // The address by which this node reached srun, which runs beside the head.
    const HubAddress hub{get_env("SLURM_LAUNCH_NODE_IPADDR").value_or("127.0.0.1"), invitation.port,
                         invitation.hub_key};
    // Less patient than the head, so that trials here are dead before they start again elsewhere.
    head_.emplace(loop_, hub, keys, invitation.patience / 2,
                  Spoke::Handlers{[this](std::string_view bytes) { obey(decode<ToAgent>(bytes)); },
                                  [this, hub](const std::string& cause) { give_up(hub, cause); }});
    head_->send(encode(introduction));
    awaiting_warning_.emplace(loop_, warnings.get(), [this] {
      awaiting_warning_.reset();
      tell(from_agent::Warned{});
    });
  }

  int run() {
    while (!status_) loop_.run_once();
    return *status_;
  }

 private:
  Introduction set_up(const Invitation& invitation) {
    const AgentSetup& setup = invitation.setup;
    try {
      if (!invitation.transit.empty()) require_shared(invitation.transit, invitation.node);
      folder_.remove_abandoned();
      Site site = site_here(
          setup.played ? *setup.played : load_topology({.devices = setup.devices}), folder_.path());
      node_.emplace(loop_, site, setup.busy_bytes,
                    [this](const NodeEvent& event) { pass_on(event); });
      return site;
    } catch (const std::exception&) {
      return refusal_for_current_exception();
    }
  }

  void give_up(const HubAddress& hub, const std::string& cause) {
    // A head that ends in good order closes this agent's stdin too, which takes a little longer.
    constexpr Seconds kWordOfTheEnd{0.5};
    loop_.after(kWordOfTheEnd, [this, hub, cause] {
      fmt::print(
          stderr,
          "corral: node {} ends its trials, as it cannot reach the driver at {} port {}: {}\n",
          get_env("SLURMD_NODENAME").value_or(""), hub.host, hub.port, cause);
      status_ = 1;
    });
  }

  void tell(const FromAgent& message) {
    if (head_) head_->send(encode(message));
  }

  void accept() {
    std::optional<Channel> channel = listener_.accept();
    if (!channel) return;
    const PeerId peer = ++last_peer_;
    peers_.try_emplace(
        peer, loop_, std::move(*channel), [this, peer](std::optional<Packet> packet) {
          tell(from_agent::FromPeer{
              peer, packet ? std::optional(std::move(packet->bytes)) : std::nullopt});
          if (!packet) peers_.erase(peer);
        });
  }

  void pass_on(const NodeEvent& event) {
    // Slurm signals or kills a node's processes one by one. If that is why the group has ended, the
    // head must hear of the warning, or lose this agent, first.
    constexpr Seconds kTimeForTheCause{0.25};
    // What a rank sent before it died still counts.
    for (const auto& [peer, connection] : peers_) {
      while (std::optional<Packet> packet = connection.try_receive())
        tell(from_agent::FromPeer{peer, std::move(packet->bytes)});
    }
    loop_.after(std::holds_alternative<GroupEnded>(event) ? kTimeForTheCause : Seconds(),
                [this, event] { tell(event); });
  }

  void obey(const ToAgent& message) {
    std::visit([this](const auto& order) { carry_out(order); }, message);
  }

  void carry_out(const NodeOrder& order) {
    if (node_) node_->obey(order);
  }

  void carry_out(const to_agent::ToPeer& order) { send(order.peer, {encode(order.message)}); }

  void carry_out(const to_agent::WithBuffer& order) {
    Packet packet{encode(FromHead(order.answer))};
    try {
      if (order.new_bytes) buffers_.allocate(order.buffer, *order.new_bytes);
      packet.fds.push_back(buffers_.descriptor_of(order.buffer));
    } catch (const Error&) {
      packet.bytes = encode(FromHead(Answer{order.answer.ticket, refusal_for_current_exception()}));
      if (order.new_bytes)
        tell(from_agent::FromPeer{order.peer, encode(Request{0, request::Release{order.buffer}})});
    }
    send(order.peer, std::move(packet));
  }

  void carry_out(const to_agent::Export& order) {
    buffers_.write_out(order.buffer, order.file, [this, order](const std::string& error) {
      tell(from_agent::Exported{order.buffer, error});
    });
  }

  void carry_out(const to_agent::Free& order) { buffers_.free(order.buffer); }

  void send(PeerId peer, Packet packet) {
    if (const auto found = peers_.find(peer); found != peers_.end())
      found->second.send(std::move(packet));
  }

  PrivateFolder folder_;
  EventLoop loop_;
  Listener listener_{head_socket_in(folder_.path())};
  PeerId last_peer_;
  EventLoop::Watch accepting_;
  EventLoop::Watch awaiting_end_;
  std::optional<EventLoop::Watch> awaiting_warning_;
  std::map<PeerId, Connection> peers_;
  BufferPool buffers_;
  std::optional<Spoke> head_;
  std::optional<Node> node_;
  std::optional<int> status_;
};

}  // namespace

void run_agent() {
  int status = 1;
  try {
    hide_role();
    raise_descriptor_limit();
    const Fd warnings = catch_warnings();
    const KeyPair keys = KeyPair::generate();
    if (const std::optional<Invitation> invitation = greet_head(keys))
      status = Agent(*invitation, keys, warnings).run();
  } catch (...) {
    fmt::print(stderr, "corral: an agent has failed: {}\n", current_exception_message());
  }
  exit_now(status);
}

}  // namespace corral::detail
