#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "actors/peer/socket_set.h"

namespace corral::detail {

/// Adds a message to a frame, which holds any number of them, each after its size.
void append_message(std::string& frame, std::string_view message);

/// Removes the first message from `frame`, and returns it. Throws DecodeError if it is cut short.
std::string_view take_message(std::string_view& frame);

/// Sends the messages that wait for the same receiver in one frame, since a frame costs ZeroMQ
/// several times what a small call costs corral.
///
/// A *burst* is all that a peer sends between two of its waits. A receiver's first message of a
/// burst is sent at once, so a round trip pays nothing. Later ones are queued, and the owner must
/// then see to it that `flush` is called without delay.
class Outbox {
 public:
  explicit Outbox(SocketSet& sockets) : sockets_(sockets) {}

  /// `receiver` is empty unless the socket listens.
  void send(SocketSet::Id socket, const std::string& receiver, std::string_view message);

  bool has_queued() const { return has_queued_; }

  /// Sends all that is queued, and drops what was for a socket that has been closed.
  void flush();
  void end_burst();

 private:
  using Destination = std::pair<SocketSet::Id, std::string>;

  void transmit(const Destination& destination, std::string& frame);

  SocketSet& sockets_;
  std::map<Destination, std::string> frames_;  ///< Has every destination of this burst.
  bool has_queued_ = false;
};

}  // namespace corral::detail
