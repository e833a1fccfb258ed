#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace corral::detail {

/// The largest ZeroMQ frame. A peer that sends more is disconnected.
inline constexpr std::size_t kMaxFrameBytes = std::size_t{1} << 20U;

struct Frame {
  std::string sender;  ///< Set by a listening socket: whom to answer.
  std::string bytes;
};

/// A ZeroMQ socket that never blocks, for one thread at a time. It has no high-water mark, at which
/// ZeroMQ would drop frames: its user bounds what is in flight.
class Socket {
 public:
  Socket(Socket&&) noexcept;
  Socket& operator=(Socket&&) noexcept;
  ~Socket();

  void send(std::string_view bytes);

  /// For a listening socket. The frame is dropped if the receiver has gone.
  void send_to(std::string_view receiver, std::string_view bytes);

  std::optional<Frame> try_receive();

  /// For a listening socket: makes its file again if that has been deleted, once its folder is
  /// back. Those who are connected stay so, and the others try again by themselves. Returns whether
  /// it has used the socket.
  bool restore_address();

  /// Becomes readable when there may be frames, but only if `try_receive` came up empty since the
  /// socket was last used.
  int fd() const;

 private:
  friend class Transport;
  struct State;
  explicit Socket(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

/// A ZeroMQ context. It starts threads, so create it after any fork. It must outlive its sockets.
class Transport {
 public:
  Transport();
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  ~Transport();

  Socket listen(const std::string& address);
  Socket connect(const std::string& address);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace corral::detail
