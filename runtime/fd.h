#pragma once

#include <string_view>
#include <utility>

#include "runtime/clock.h"

namespace corral::detail {

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  /// Takes the result of a system call, or throws its errno under the name `operation`.
  static Fd checked(long result, std::string_view operation);

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  Fd duplicate() const;

  /// False if the deadline passes first.
  bool wait_readable(TimePoint deadline) const;

 private:
  int fd_ = -1;
};

}  // namespace corral::detail
