#include "runtime/trunk.h"

#include <array>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/loop_socket.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr Seconds kBeat{0.25};  // An empty message.
constexpr std::size_t kKeyBytes = 32;
constexpr std::size_t kKeyLetters = 40;
constexpr const char* kHungUp = "the connection was closed";

using Parts = LoopSocket::Parts;

std::string silence_of(Seconds patience) {
  return "there was no word for " + format_duration(patience);
}

}  // namespace

KeyPair KeyPair::generate() {
  std::array<char, kKeyLetters + 1> public_key{};
  std::array<char, kKeyLetters + 1> secret_key{};
  if (::zmq_curve_keypair(public_key.data(), secret_key.data()) != 0)
    throw Error("this ZeroMQ has no CURVE, which several nodes need; use one built with libsodium");
  return {public_key.data(), secret_key.data()};
}

class Hub::State {
 public:
  State(EventLoop& loop, int wanted_port, Seconds patience, Handlers handlers)
      : loop_(loop),
        patience_(patience),
        handlers_(std::move(handlers)),
        door_(loop, context_, zmq::socket_type::rep, [this](Parts& parts) { answer_knock(parts); }),
        socket_(loop, context_, zmq::socket_type::router,
                [this](Parts& parts) { receive(parts); }) {
    door_->bind("inproc://zeromq.zap.01");  // First: without it, ZeroMQ lets any key in.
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
    loop.after(kBeat, [this] { beat(); });
  }

  bool send(std::size_t spoke, std::string_view bytes) {
    const auto line = lines.find(spoke);
    return line != lines.end() && !line->second.route.empty() &&
           socket_.send({line->second.route, bytes});
  }

  struct Line {
    std::string public_key;
    std::string route;  ///< Empty until it is heard.
    Seconds silence{};
  };

  const KeyPair keys = KeyPair::generate();
  int port = 0;
  std::map<std::size_t, Line> lines;

 private:
  /// ZeroMQ's authentication protocol, rfc.zeromq.org/spec/27. The user id is the spoke's number.
  void answer_knock(const Parts& request) {
    const zmq::message_t& credential = request.back();
    std::array<char, kKeyLetters + 1> key{};
    if (request.at(5).to_string_view() == "CURVE" && credential.size() == kKeyBytes)
      ::zmq_z85_encode(key.data(), credential.data<std::uint8_t>(), kKeyBytes);
    std::string user;
    for (const auto& [spoke, line] : lines) {
      if (key[0] != '\0' && line.public_key == key.data()) user = std::to_string(spoke);
    }
    door_.send({"1.0", request[1].to_string_view(), user.empty() ? "400" : "200", "", user, ""});
  }

  void receive(Parts& parts) {
    const auto line = lines.find(std::stoul(parts.back().gets("User-Id")));
    if (line == lines.end()) return;
    line->second.route = parts.front().to_string();
    line->second.silence = {};
    if (!parts.back().empty()) handlers_.on_message(line->first, parts.back().to_string_view());
  }

  void beat() {
    socket_.read();
    std::map<std::size_t, std::string> lost;
    for (auto& [spoke, line] : lines) {
      if (line.route.empty()) continue;
      line.silence += kBeat;
      if (line.silence > patience_) lost[spoke] = silence_of(patience_);
      if (!send(spoke, "")) lost[spoke] = kHungUp;
    }
    for (const auto& [spoke, cause] : lost) {
      if (lines.erase(spoke) > 0) handlers_.on_lost(spoke, cause);
    }
    loop_.after(kBeat, [this] { beat(); });
  }

  EventLoop& loop_;
  Seconds patience_;
  Handlers handlers_;
  zmq::context_t context_;
  LoopSocket door_;
  LoopSocket socket_;
};

Hub::Hub(EventLoop& loop, int port, Seconds patience, Handlers handlers)
    : state_(std::make_unique<State>(loop, port, patience, std::move(handlers))) {}

Hub::~Hub() = default;

int Hub::port() const { return state_->port; }

const std::string& Hub::public_key() const { return state_->keys.public_key; }

void Hub::admit(std::size_t spoke, const std::string& public_key) {
  state_->lines[spoke] = {public_key};
}

void Hub::drop(std::size_t spoke) { state_->lines.erase(spoke); }

void Hub::send(std::size_t spoke, std::string_view bytes) { state_->send(spoke, bytes); }

class Spoke::State {
 public:
  State(EventLoop& loop, const HubAddress& hub, const KeyPair& keys, Seconds patience,
        Handlers handlers)
      : loop_(loop),
        patience_(patience),
        handlers_(std::move(handlers)),
        socket_(loop, context_, zmq::socket_type::dealer,
                [this](Parts& parts) { receive(parts); }) {
    socket_->set(zmq::sockopt::curve_serverkey, hub.public_key);
    socket_->set(zmq::sockopt::curve_publickey, keys.public_key);
    socket_->set(zmq::sockopt::curve_secretkey, keys.secret_key);
    socket_->set(zmq::sockopt::reconnect_ivl, -1);  // What was in flight would be missing.
    socket_->set(zmq::sockopt::ipv6, hub.host.find(':') != std::string::npos);
    socket_->connect(fmt::format("tcp://{}:{}", hub.host, hub.port));
    loop.after({}, [this] { beat(); });
  }

  bool send(std::string_view bytes) { return socket_.send({bytes}); }

 private:
  void receive(const Parts& parts) {
    silence_ = {};
    if (!parts.back().empty()) handlers_.on_message(parts.back().to_string_view());
  }

  void beat() {
    socket_.read();
    silence_ += kBeat;
    if (!send("")) {
      handlers_.on_lost(kHungUp);
    } else if (silence_ > patience_) {
      handlers_.on_lost(silence_of(patience_));
    } else {
      loop_.after(kBeat, [this] { beat(); });
    }
  }

  EventLoop& loop_;
  Seconds patience_;
  Handlers handlers_;
  Seconds silence_{};
  zmq::context_t context_;
  LoopSocket socket_;
};

Spoke::Spoke(EventLoop& loop, const HubAddress& hub, const KeyPair& keys, Seconds patience,
             Handlers handlers)
    : state_(std::make_unique<State>(loop, hub, keys, patience, std::move(handlers))) {}

Spoke::~Spoke() = default;

void Spoke::send(std::string_view bytes) { state_->send(bytes); }

}  // namespace corral::detail
