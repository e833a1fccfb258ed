#pragma once

#include <csignal>

namespace corral::detail {

/// Catches SIGINT and SIGTERM while it lives. A second one has its usual effect.
class Interrupt {
 public:
  Interrupt();
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt();

  static bool requested();

 private:
  struct sigaction earlier_interrupt_{};
  struct sigaction earlier_terminate_{};
};

}  // namespace corral::detail
