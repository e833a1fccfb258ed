#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "runtime/channel.h"
#include "runtime/event_loop.h"

namespace corral::detail {

/// A Channel served by an EventLoop. It never blocks, so a frozen peer cannot stall the loop.
class Connection {
 public:
  /// Gets each packet, then nothing when the other end has closed. It may destroy the Connection.
  using Handler = std::function<void(std::optional<Packet>)>;

  Connection(EventLoop& loop, Channel channel, Handler handler);

  /// Queues the packet if the socket is full, and drops it if the other end has closed.
  void send(Packet packet);

  /// The next packet, if one has arrived, without waiting for the loop to deliver it.
  std::optional<Packet> try_receive() const;

  void shut_down() const { channel_.shut_down(); }

 private:
  void on_ready();
  void flush();

  Channel channel_;
  Handler handler_;
  std::deque<Packet> outbox_;
  std::optional<EventLoop::Watch> watch_;
};

}  // namespace corral::detail
