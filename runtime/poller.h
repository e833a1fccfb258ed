#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/clock.h"
#include "runtime/fd.h"

namespace corral::detail {

/// Waits on many descriptors, each known by a token. Any thread may call any method.
class Poller {
 public:
  Poller();

  /// `token` must not be zero.
  void add(int fd, std::uint64_t token) const;
  void also_wake_when_writable(int fd, std::uint64_t token, bool wanted) const;
  void remove(int fd) const;

  /// The tokens that are ready. May be empty: after `wake`, a signal, or the deadline.
  std::vector<std::uint64_t> wait(TimePoint deadline) const;

  /// As `wait`, without waiting. Nothing if `wait` would have slept.
  std::optional<std::vector<std::uint64_t>> poll() const { return take_events(0); }

  /// Ends the current or the next `wait`.
  void wake() const;

 private:
  std::optional<std::vector<std::uint64_t>> take_events(int timeout_ms) const;

  Fd epoll_;
  Fd wakeup_;
};

}  // namespace corral::detail
