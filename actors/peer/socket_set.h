#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <unordered_map>

#include "runtime/poller.h"
#include "runtime/transport.h"

namespace corral::detail {

/// A peer's ZeroMQ sockets. A socket's descriptor does not signal frames that arrived while it was
/// being used, so this remembers which ones must be read before it is safe to sleep.
class SocketSet {
 public:
  using Id = std::uint64_t;

  Id listen(const std::string& address) { return add(transport_.listen(address)); }
  Id connect(const std::string& address) { return add(transport_.connect(address)); }
  void close(Id id);

  /// `receiver` is empty unless the socket listens. Does nothing if the socket has been closed.
  void send(Id id, std::string_view receiver, std::string_view bytes);

  /// As Socket's. If it returns true, the socket is unread.
  bool restore_address(Id id);

  void mark_unread(Id id);
  bool has_unread() const { return !unread_.empty(); }

  /// Delivers all frames of the unread sockets. `deliver` may send, but not close.
  void read(const std::function<void(Id, const Frame&)>& deliver);

  /// Its tokens are the sockets' ids. Unlike the rest, it may be used without the owner's lock.
  const Poller& poller() const { return poller_; }

 private:
  Id add(Socket socket);

  Transport transport_;
  Poller poller_;
  std::unordered_map<Id, Socket> sockets_;
  std::set<Id> unread_;
  Id last_id_ = 0;
};

}  // namespace corral::detail
