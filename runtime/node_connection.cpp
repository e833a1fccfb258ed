#include "runtime/node_connection.h"

#include <array>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/loop_socket.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr Seconds kHeartbeatPeriod{0.25};  // An empty message.
constexpr std::size_t kKeyBytes = 32;
constexpr std::size_t kKeyCharacters = 40;
constexpr const char* kClosedByPeer = "the connection was closed";

using Parts = LoopSocket::Parts;

std::string describe_silence(Seconds timeout) {
  return "there was no word for " + format_duration(timeout);
}

}  // namespace

KeyPair KeyPair::generate() {
  std::array<char, kKeyCharacters + 1> public_key{};
  std::array<char, kKeyCharacters + 1> secret_key{};
  if (::zmq_curve_keypair(public_key.data(), secret_key.data()) != 0)
    throw Error("this ZeroMQ has no CURVE, which several nodes need; use one built with libsodium");
  return {public_key.data(), secret_key.data()};
}

class NodeServer::State {
 public:
  State(EventLoop& loop, int wanted_port, Seconds timeout, Handlers handlers)
      : loop_(loop),
        timeout_(timeout),
        handlers_(std::move(handlers)),
        auth_socket_(loop, context_, zmq::socket_type::rep,
                     [this](Parts& parts) { authenticate(parts); }),
        socket_(loop, context_, zmq::socket_type::router,
                [this](Parts& parts) { receive(parts); }) {
    auth_socket_->bind("inproc://zeromq.zap.01");  // First: without it, ZeroMQ lets any key in.
    socket_->set(zmq::sockopt::zap_domain, "corral");
    socket_->set(zmq::sockopt::curve_server, true);
    socket_->set(zmq::sockopt::curve_secretkey, keys.secret_key);
    socket_->set(zmq::sockopt::router_mandatory, true);
    socket_->set(zmq::sockopt::ipv6, true);
    try {
      socket_->bind(fmt::format("tcp://*:{}", wanted_port));
    } catch (const zmq::error_t& error) {
      throw Error(fmt::format("cannot listen on TCP port {}: {}", wanted_port, error.what()));
    }
    const std::string address = socket_->get(zmq::sockopt::last_endpoint);
    port = parse_number<int>(split(address, ':').back()).value_or(0);
    loop.after(kHeartbeatPeriod, [this] { heartbeat(); });
  }

  bool send(std::size_t node, std::string_view bytes) {
    const auto client = clients.find(node);
    return client != clients.end() && !client->second.routing_id.empty() &&
           socket_.send({client->second.routing_id, bytes});
  }

  struct Client {
    std::string public_key;
    std::string routing_id;  ///< Empty until it is heard.
    Seconds silence{};
  };

  const KeyPair keys = KeyPair::generate();
  int port = 0;
  std::map<std::size_t, Client> clients;

 private:
  /// ZeroMQ's authentication protocol, rfc.zeromq.org/spec/27. The user id is the spoke's number.
  void authenticate(const Parts& request) {
    const zmq::message_t& credential = request.back();
    std::array<char, kKeyCharacters + 1> key{};
    if (request.at(5).to_string_view() == "CURVE" && credential.size() == kKeyBytes)
      ::zmq_z85_encode(key.data(), credential.data<std::uint8_t>(), kKeyBytes);
    std::string user;
    for (const auto& [node, client] : clients) {
      if (key[0] != '\0' && client.public_key == key.data()) user = std::to_string(node);
    }
    auth_socket_.send(
        {"1.0", request[1].to_string_view(), user.empty() ? "400" : "200", "", user, ""});
  }

  void receive(Parts& parts) {
    const auto client = clients.find(std::stoul(parts.back().gets("User-Id")));
    if (client == clients.end()) return;
    client->second.routing_id = parts.front().to_string();
    client->second.silence = {};
    if (!parts.back().empty()) handlers_.on_message(client->first, parts.back().to_string_view());
  }

  void heartbeat() {
    socket_.read();
    std::map<std::size_t, std::string> lost;
    for (auto& [node, client] : clients) {
      if (client.routing_id.empty()) continue;
      client.silence += kHeartbeatPeriod;
      if (client.silence > timeout_) lost[node] = describe_silence(timeout_);
      if (!send(node, "")) lost[node] = kClosedByPeer;
    }
    for (const auto& [node, cause] : lost) {
      if (clients.erase(node) > 0) handlers_.on_lost(node, cause);
    }
    loop_.after(kHeartbeatPeriod, [this] { heartbeat(); });
  }

  EventLoop& loop_;
  Seconds timeout_;
  Handlers handlers_;
  zmq::context_t context_;
  LoopSocket auth_socket_;
  LoopSocket socket_;
};

NodeServer::NodeServer(EventLoop& loop, int port, Seconds timeout, Handlers handlers)
    : state_(std::make_unique<State>(loop, port, timeout, std::move(handlers))) {}

NodeServer::~NodeServer() = default;

int NodeServer::port() const { return state_->port; }

const std::string& NodeServer::public_key() const { return state_->keys.public_key; }

void NodeServer::admit(std::size_t node, const std::string& public_key) {
  state_->clients[node] = {public_key};
}

void NodeServer::drop(std::size_t node) { state_->clients.erase(node); }

void NodeServer::send(std::size_t node, std::string_view bytes) { state_->send(node, bytes); }

class NodeConnection::State {
 public:
  State(EventLoop& loop, const ServerAddress& server, const KeyPair& keys, Seconds timeout,
        Handlers handlers)
      : loop_(loop),
        timeout_(timeout),
        handlers_(std::move(handlers)),
        socket_(loop, context_, zmq::socket_type::dealer,
                [this](Parts& parts) { receive(parts); }) {
    socket_->set(zmq::sockopt::curve_serverkey, server.public_key);
    socket_->set(zmq::sockopt::curve_publickey, keys.public_key);
    socket_->set(zmq::sockopt::curve_secretkey, keys.secret_key);
    socket_->set(zmq::sockopt::reconnect_ivl, -1);  // What was in flight would be missing.
    socket_->set(zmq::sockopt::ipv6, server.host.find(':') != std::string::npos);
    socket_->connect(fmt::format("tcp://{}:{}", server.host, server.port));
    loop.after({}, [this] { heartbeat(); });
  }

  bool send(std::string_view bytes) { return socket_.send({bytes}); }

 private:
  void receive(const Parts& parts) {
    silence_ = {};
    if (!parts.back().empty()) handlers_.on_message(parts.back().to_string_view());
  }

  void heartbeat() {
    socket_.read();
    silence_ += kHeartbeatPeriod;
    if (!send("")) {
      handlers_.on_lost(kClosedByPeer);
    } else if (silence_ > timeout_) {
      handlers_.on_lost(describe_silence(timeout_));
    } else {
      loop_.after(kHeartbeatPeriod, [this] { heartbeat(); });
    }
  }

  EventLoop& loop_;
  Seconds timeout_;
  Handlers handlers_;
  Seconds silence_{};
  zmq::context_t context_;
  LoopSocket socket_;
};

NodeConnection::NodeConnection(EventLoop& loop, const ServerAddress& server, const KeyPair& keys,
                               Seconds timeout, Handlers handlers)
    : state_(std::make_unique<State>(loop, server, keys, timeout, std::move(handlers))) {}

NodeConnection::~NodeConnection() = default;

void NodeConnection::send(std::string_view bytes) { state_->send(bytes); }

}  // namespace corral::detail
