#include "runtime/loop_socket.h"

#include <unistd.h>

#include <cerrno>
#include <utility>

namespace corral::detail {

LoopSocket::LoopSocket(EventLoop& loop, zmq::context_t& context, zmq::socket_type type,
                       std::function<void(Parts&)> deliver)
    : loop_(loop),
      socket_(context, type),
      deliver_(std::move(deliver)),
      watch_(loop, socket_.get(zmq::sockopt::fd), [this] { read(); }) {
  // A launch holds a control message's worth for each of its ranks.
  constexpr std::int64_t kMostBytes = std::int64_t{64} << 20;
  socket_.set(zmq::sockopt::linger, 0);
  socket_.set(zmq::sockopt::sndhwm, 0);
  socket_.set(zmq::sockopt::rcvhwm, 0);
  socket_.set(zmq::sockopt::maxmsgsize, kMostBytes);
  read_soon();
}

bool LoopSocket::send(std::initializer_list<std::string_view> parts) {
  read_soon();
  for (const std::string_view& part : parts) {
    const int flags = &part + 1 == parts.end() ? ZMQ_DONTWAIT : ZMQ_DONTWAIT | ZMQ_SNDMORE;
    if (TEMP_FAILURE_RETRY(::zmq_send(socket_.handle(), part.data(), part.size(), flags)) < 0)
      return false;
  }
  return true;
}

void LoopSocket::read() {
  for (Parts parts; TEMP_FAILURE_RETRY(::zmq_msg_recv(parts.emplace_back().handle(),
                                                      socket_.handle(), ZMQ_DONTWAIT)) >= 0;) {
    if (parts.back().more()) continue;
    deliver_(parts);
    parts.clear();
  }
}

/// The descriptor does not signal what arrives while the socket is in use.
void LoopSocket::read_soon() {
  if (std::exchange(will_read_, true)) return;
  loop_.after({}, [this] {
    will_read_ = false;
    read();
  });
}

}  // namespace corral::detail
