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
class Switchboard {
 public:
  using Line = std::uint64_t;

  Line listen(const std::string& address) { return add(transport_.listen(address)); }
  Line connect(const std::string& address) { return add(transport_.connect(address)); }
  void close(Line line);

  void send(Line line, std::string_view bytes) { use(line).send(bytes); }
  void send_to(Line line, std::string_view receiver, std::string_view bytes) {
    use(line).send_to(receiver, bytes);
  }

  void mark_unread(Line line);
  bool has_unread() const { return !unread_.empty(); }

  /// Delivers all frames of the unread lines. `deliver` may send, but not close.
  void read(const std::function<void(Line, const Frame&)>& deliver);

  /// Its tokens are lines. Unlike the rest, it may be used without the owner's lock.
  const Poller& poller() const { return poller_; }

 private:
  Line add(Socket socket);
  Socket& use(Line line);

  Transport transport_;
  Poller poller_;
  std::unordered_map<Line, Socket> sockets_;
  std::set<Line> unread_;
  Line last_ = 0;
};

}  // namespace corral::detail
