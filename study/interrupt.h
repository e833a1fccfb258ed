#pragma once

#include <csignal>
#include <map>

namespace corral::detail {

/// Counts SIGINT and SIGTERM while it lives; a third has its usual effect. It also keeps a closed
/// terminal or pipe from ending the process. One that is made while another lives goes on with its
/// count. In a batch job the warning signals count as the first, however many come.
class Interrupt {
 public:
  Interrupt();
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt();

  static int count();
  static bool by_warning();

  /// Whether the user wants a wait to end now. In a batch job the first signal does not count,
  /// since it asks for the study to be stored. False while no Interrupt lives.
  static bool ends_waiting();

 private:
  std::map<int, struct sigaction> earlier_;
};

}  // namespace corral::detail
