#include "runtime/transport.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include <zmq.hpp>

#include "runtime/error.h"

namespace corral::detail {
namespace {

template <class Operation>
auto retry_if_interrupted(Operation operation) {
  while (true) {
    try {
      return operation();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw_errno("ZeroMQ", error.num());
    }
  }
}

zmq::socket_t open_socket(zmq::context_t& context, zmq::socket_type type) {
  zmq::socket_t socket = retry_if_interrupted([&] { return zmq::socket_t(context, type); });
  socket.set(zmq::sockopt::linger, 0);
  socket.set(zmq::sockopt::sndhwm, 0);
  socket.set(zmq::sockopt::rcvhwm, 0);
  socket.set(zmq::sockopt::handshake_ivl, 0);  // A stopped process may take any time to answer.
  socket.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(kMaxFrameBytes));
  return socket;
}

void send_part(zmq::socket_t& socket, std::string_view bytes, zmq::send_flags flags) {
  retry_if_interrupted(
      [&] { return socket.send(zmq::buffer(bytes), flags | zmq::send_flags::dontwait); });
}

}  // namespace

struct Socket::State {
  zmq::socket_t socket;
  std::string listens_at{};  ///< Empty if it connects.
};

Socket::Socket(std::unique_ptr<State> state) : state_(std::move(state)) {}
Socket::Socket(Socket&&) noexcept = default;
Socket& Socket::operator=(Socket&&) noexcept = default;
Socket::~Socket() = default;

void Socket::send(std::string_view bytes) {
  send_part(state_->socket, bytes, zmq::send_flags::none);
}

void Socket::send_to(std::string_view receiver, std::string_view bytes) {
  send_part(state_->socket, receiver, zmq::send_flags::sndmore);
  send(bytes);
}

std::optional<Frame> Socket::try_receive() {
  zmq::message_t part;
  const auto next_part = [&] {
    return retry_if_interrupted(
               [&] { return state_->socket.recv(part, zmq::recv_flags::dontwait); })
        .has_value();
  };
  if (!next_part()) return std::nullopt;
  Frame frame;
  if (!state_->listens_at.empty()) {
    frame.sender = part.to_string();
    next_part();
  }
  frame.bytes = part.to_string();
  while (part.more() && next_part()) frame.bytes.clear();  // Ours have one part: this is malformed.
  return frame;
}

bool Socket::restore_address() {
  const std::string& address = state_->listens_at;
  const std::filesystem::path file = address.substr(std::string_view("ipc://").size());
  struct stat folder{};
  // Anyone can make a folder of that name in /tmp.
  if (::access(file.c_str(), F_OK) == 0 || ::lstat(file.parent_path().c_str(), &folder) != 0 ||
      folder.st_uid != ::geteuid())
    return false;
  ::zmq_bind(state_->socket.handle(), address.c_str());  // If it fails, the next call tries again.
  return true;
}

int Socket::fd() const { return state_->socket.get(zmq::sockopt::fd); }

struct Transport::State {
  static constexpr int kMaxSockets = 16384;
  zmq::context_t context{1, kMaxSockets};
};

Transport::Transport() : state_(std::make_unique<State>()) {}
Transport::~Transport() = default;

Socket Transport::listen(const std::string& address) {
  zmq::socket_t socket = open_socket(state_->context, zmq::socket_type::router);
  retry_if_interrupted([&] { socket.bind(address); });
  return Socket(std::make_unique<Socket::State>(Socket::State{std::move(socket), address}));
}

Socket Transport::connect(const std::string& address) {
  zmq::socket_t socket = open_socket(state_->context, zmq::socket_type::dealer);
  retry_if_interrupted([&] { socket.connect(address); });
  return Socket(std::make_unique<Socket::State>(Socket::State{std::move(socket)}));
}

}  // namespace corral::detail
