#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <iostream>
#include <map>

#include <fmt/core.h>

#include "actors/job.h"
#include "actors/node/buffer_pool.h"
#include "actors/node/node.h"
#include "actors/node/peer_listener.h"
#include "actors/protocol/agent_messages.h"
#include "corral/actor_errors.h"
#include "corral/codec.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/limits.h"
#include "runtime/node_connection.h"
#include "scheduler/topology/node_choice.h"

namespace corral::detail {
namespace {

std::atomic<int> warning_fd = -1;

/// A descriptor that is readable once Slurm has signalled.
Fd catch_warnings() {
  Fd fd = Fd::checked(::eventfd(0, EFD_CLOEXEC), "eventfd");
  warning_fd = fd.get();
  struct sigaction action{};
  action.sa_handler = [](int) { ::eventfd_write(warning_fd, 1); };
  action.sa_flags = SA_RESTART;
  for (const auto& signals : {kWarningSignals, kEndingSignals}) {
    for (const int number : signals) ::sigaction(number, &action, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);
  return fd;
}

/// Nothing if the head has gone.
std::optional<Invitation> exchange_keys(const KeyPair& keys) {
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
        listener_(loop_, {.on_peer = [this](Channel channel) { accept(std::move(channel)); },
                          .on_restored = [this] { send_to_head(FolderRestored{}); }}),
        awaiting_end_(loop_, STDIN_FILENO, [this] { status_ = 0; }),
        buffers_(loop_, invitation.setup.store_bytes, [this] { send_to_head(Spilled{}); }) {
    const Introduction introduction = set_up(invitation);
    // The address by which this node reached srun, which runs beside the head.
    const ServerAddress server{get_env("SLURM_LAUNCH_NODE_IPADDR").value_or("127.0.0.1"),
                               invitation.port, invitation.server_key};
    // Less patient than the head, so that trials here are dead before they start again elsewhere.
    head_.emplace(loop_, server, keys, invitation.timeout / 2,
                  NodeConnection::Handlers{
                      [this](std::string_view bytes) { execute(decode<ToAgent>(bytes)); },
                      [this, server](const std::string& cause) { give_up(server, cause); }});
    head_->send(encode(introduction));
    awaiting_warning_.emplace(loop_, warnings.get(), [this] {
      awaiting_warning_.reset();
      send_to_head(from_agent::Warned{});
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
      NodeInfo info = describe_this_node(
          setup.simulated ? *setup.simulated : load_topology({.devices = setup.devices}),
          listener_.folder());
      info.topology.gpu_advice = kAskForGpusPerNode;
      node_.emplace(loop_, info, setup.busy_bytes,
                    [this](const NodeEvent& event) { forward(event); });
      return info;
    } catch (const std::exception&) {
      return refusal_for_current_exception();
    }
  }

  void give_up(const ServerAddress& server, const std::string& cause) {
    // A head that ends in good order closes this agent's stdin too, which takes a little longer.
    constexpr Seconds kWaitForStdinToClose{0.5};
    loop_.after(kWaitForStdinToClose, [this, server, cause] {
      fmt::print(
          stderr,
          "corral: node {} ends its trials, as it cannot reach the driver at {} port {}: {}\n",
          get_env("SLURMD_NODENAME").value_or(""), server.host, server.port, cause);
      status_ = 1;
    });
  }

  void send_to_head(const FromAgent& message) {
    if (head_) head_->send(encode(message));
  }

  void accept(Channel channel) {
    const PeerId peer = ++last_peer_;
    peers_.try_emplace(peer, loop_, std::move(channel), [this, peer](std::optional<Packet> packet) {
      send_to_head(from_agent::FromPeer{
          peer, packet ? std::optional(std::move(packet->bytes)) : std::nullopt});
      if (!packet) peers_.erase(peer);
    });
  }

  void forward(const NodeEvent& event) {
    // Slurm signals or kills a node's processes one by one. If that is why the group has ended, the
    // head must hear of the warning, or lose this agent, first.
    constexpr Seconds kGroupEndDelay{0.25};
    // What a rank sent before it died still counts.
    for (const auto& [peer, connection] : peers_) {
      while (std::optional<Packet> packet = connection.try_receive())
        send_to_head(from_agent::FromPeer{peer, std::move(packet->bytes)});
    }
    loop_.after(std::holds_alternative<GroupEnded>(event) ? kGroupEndDelay : Seconds(),
                [this, event] { send_to_head(event); });
  }

  void execute(const ToAgent& message) {
    std::visit([this](const auto& command) { handle(command); }, message);
  }

  void handle(const NodeCommand& command) {
    listener_.restore();
    if (node_) node_->execute(command);
  }

  void handle(const to_agent::ToPeer& command) { send(command.peer, {encode(command.message)}); }

  void handle(const to_agent::WithBuffer& command) {
    Packet packet{encode(FromHead(command.answer))};
    try {
      if (command.new_bytes)
        buffers_.allocate(command.buffer, *command.new_bytes, command.spill_folder);
      packet.fds.push_back(buffers_.descriptor_of(command.buffer));
    } catch (const Error&) {
      packet.bytes =
          encode(FromHead(Answer{command.answer.request_id, refusal_for_current_exception()}));
      if (command.new_bytes)
        send_to_head(from_agent::FromPeer{command.peer,
                                          encode(Request{0, request::Release{command.buffer}})});
    }
    send(command.peer, std::move(packet));
  }

  void handle(const to_agent::Export& command) {
    buffers_.write_out(command.buffer, command.file, [this, command](const std::string& error) {
      send_to_head(from_agent::Exported{command.buffer, error});
    });
  }

  void handle(const to_agent::WriteFiles& command) {
    buffers_.write_files(command.request, [this, number = command.number](AnswerBody result) {
      send_to_head(from_agent::FilesWritten{number, std::move(result)});
    });
  }

  void handle(const to_agent::Free& command) { buffers_.free(command.buffer); }

  void send(PeerId peer, Packet packet) {
    if (const auto found = peers_.find(peer); found != peers_.end())
      found->second.send(std::move(packet));
  }

  EventLoop loop_;
  PeerId last_peer_;
  PeerListener listener_;
  EventLoop::Watch awaiting_end_;
  std::optional<EventLoop::Watch> awaiting_warning_;
  std::map<PeerId, Connection> peers_;
  BufferPool buffers_;
  std::optional<NodeConnection> head_;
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
    if (const std::optional<Invitation> invitation = exchange_keys(keys))
      status = Agent(*invitation, keys, warnings).run();
  } catch (...) {
    fmt::print(stderr, "corral: an agent has failed: {}\n", current_exception_message());
  }
  exit_now(status);
}

}  // namespace corral::detail
