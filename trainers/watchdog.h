#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "trainers/host_collective.h"

namespace corral::detail {

/// Turns an exchange that fails, or never ends, into an error of the rank that waits for it.
///
/// The watchdog fails the HostCollective, which every step and every report passes through. So
/// whatever an aborted exchange has left in a tensor is neither reported nor saved.
class Watchdog {
 public:
  /// The hooks of a collective's backend. Both are called on the watchdog's thread.
  struct Backend {
    /// What has gone wrong in the background, if anything has.
    std::function<std::optional<std::string>()> failure;

    /// Releases whoever waits for an exchange.
    std::function<void()> abort;
  };

  /// An exchange may take CORRAL_EXCHANGE_TIMEOUT, by default 10 minutes.
  explicit Watchdog(HostCollective& host, Backend backend = {});

  /// Starts the timeout of an exchange, which lasts until `done` returns true. `done` is polled on
  /// the watchdog's thread.
  void expect(const char* what, std::function<bool()> done);

 private:
  struct Exchange {
    const char* what;
    std::function<bool()> done;
    TimePoint deadline;
  };

  void watch(const std::stop_token& stop);
  std::optional<std::string> find_failure();
  bool sleep_for(const std::stop_token& stop, Seconds duration);

  HostCollective& host_;
  Backend backend_;
  Seconds timeout_;
  std::mutex mutex_;
  std::condition_variable_any alarm_;
  std::deque<Exchange> exchanges_;
  std::jthread thread_;
};

}  // namespace corral::detail
