#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/event_loop.h"

/// The lines between machines: ZeroMQ over TCP, which CURVE encrypts and authenticates both ways.
/// Each Spoke dials the one Hub. A line delivers in order until it is lost, and is never mended.
///
/// Both ends count silence in beats of their own loop, not by the clock, so that a job that is
/// suspended as a whole loses no line. Handlers run on the loop, and never from within `send`. The
/// loop must not run once either end is destroyed.

namespace corral::detail {

/// In Z85, which is 40 printable letters.
struct KeyPair {
  std::string public_key;
  std::string secret_key;

  static KeyPair generate();
};

class NodeServer {
 public:
  struct Handlers {
    std::function<void(std::size_t node, std::string_view bytes)> on_message;
    std::function<void(std::size_t node, const std::string& cause)> on_lost;
  };

  /// Listens on every interface, with a new key. Port 0 takes any. A spoke that has been heard is
  /// lost once it is silent for `patience`.
  NodeServer(EventLoop& loop, int port, Seconds timeout, Handlers handlers);
  NodeServer(const NodeServer&) = delete;
  NodeServer& operator=(const NodeServer&) = delete;
  ~NodeServer();

  int port() const;
  const std::string& public_key() const;

  /// Lets in the one who has the secret to this key. Nobody else gets past the handshake.
  void admit(std::size_t node, const std::string& public_key);

  /// Hears no more of the spoke, and sends it no more. `on_lost` is not called.
  void drop(std::size_t node);

  /// Does nothing if the spoke is lost, or has not been heard yet. `bytes` must not be empty.
  void send(std::size_t node, std::string_view bytes);

 private:
  class State;
  std::unique_ptr<State> state_;
};

struct ServerAddress {
  std::string host;
  int port = 0;
  std::string public_key;
};

class NodeConnection {
 public:
  struct Handlers {
    std::function<void(std::string_view bytes)> on_message;
    std::function<void(const std::string& cause)> on_lost;
  };

  NodeConnection(EventLoop& loop, const ServerAddress& server, const KeyPair& keys, Seconds timeout,
                 Handlers handlers);
  NodeConnection(const NodeConnection&) = delete;
  NodeConnection& operator=(const NodeConnection&) = delete;
  ~NodeConnection();

  /// `bytes` must not be empty.
  void send(std::string_view bytes);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace corral::detail
