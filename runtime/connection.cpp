#include "runtime/connection.h"

#include <utility>

namespace corral::detail {

Connection::Connection(EventLoop& loop, Channel channel, Handler handler)
    : channel_(std::move(channel)), handler_(std::move(handler)) {
  watch_.emplace(loop, channel_.fd().get(), [this] { on_ready(); });
}

void Connection::send(Packet packet) {
  if (!watch_) return;
  if (outbox_.empty()) {
    if (channel_.try_send(packet.bytes, packet.fds) != Channel::Sent::full) return;
    watch_->also_when_writable(true);
  }
  outbox_.push_back(std::move(packet));
}

std::optional<Packet> Connection::try_receive() const {
  if (!channel_.fd().wait_readable(Clock::now())) return std::nullopt;
  return channel_.receive();
}

void Connection::on_ready() {
  if (!outbox_.empty()) flush();
  if (!channel_.fd().wait_readable(Clock::now())) return;
  std::optional<Packet> packet = channel_.receive();
  if (!packet) watch_.reset();
  const Handler handler = handler_;  // Outlives a Connection that it destroys.
  handler(std::move(packet));
}

void Connection::flush() {
  for (; !outbox_.empty(); outbox_.pop_front()) {
    if (channel_.try_send(outbox_.front().bytes, outbox_.front().fds) == Channel::Sent::full)
      return;
  }
  if (watch_) watch_->also_when_writable(false);
}

}  // namespace corral::detail
