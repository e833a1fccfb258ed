#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/fd.h"

namespace corral::detail {

struct Packet {
  std::string bytes;
  std::vector<Fd> fds;
};

/// One end of a Unix socket that carries whole messages and descriptors. A send is atomic, so
/// several threads or processes may share an end.
class Channel {
 public:
  static constexpr std::size_t kMaxBytes = std::size_t{192} << 10U;
  static constexpr std::size_t kMaxFds = 250;

  enum class Sent : std::uint8_t { yes, full, closed };

  explicit Channel(Fd socket) : socket_(std::move(socket)) {}

  static std::pair<Channel, Channel> pair();
  static Channel connect(const std::filesystem::path& path);

  /// Blocks while the socket is full. False if the other end has closed.
  bool send(std::string_view bytes, std::span<const Fd> fds = {}) const;
  Sent try_send(std::string_view bytes, std::span<const Fd> fds) const;

  /// Blocks for the next packet. Nothing once the other end has closed and all is read.
  std::optional<Packet> receive() const;

  /// Closes both directions for every holder of this end, and wakes those blocked on it.
  void shut_down() const;

  const Fd& fd() const { return socket_; }

 private:
  Sent send_with(int flags, std::string_view bytes, std::span<const Fd> fds) const;

  Fd socket_;
};

/// Accepts Channels at a path.
class Listener {
 public:
  explicit Listener(const std::filesystem::path& path);

  /// Nothing if no connection waits, or if it comes from another user. Throws MachineFault if there
  /// is no descriptor for it.
  std::optional<Channel> accept() const;

  const Fd& fd() const { return socket_; }

 private:
  Fd socket_;
};

}  // namespace corral::detail
