#pragma once

#include <array>
#include <csignal>

namespace corral::detail {

/// Counts SIGINT and SIGTERM while it lives; a third has its usual effect. It also keeps a closed
/// terminal or pipe from ending the process. One that is made while another lives goes on with its
/// count.
class Interrupt {
 public:
  Interrupt();
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt();

  static int count();

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, SIGPIPE};

  std::array<struct sigaction, kSignals.size()> earlier_{};
};

}  // namespace corral::detail
