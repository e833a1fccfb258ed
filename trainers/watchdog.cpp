#include "trainers/watchdog.h"

#include <fmt/core.h>

#include "runtime/process/child.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr Seconds kPeriod{0.1};

/// After a failure, the rank has this long to reach its next exchange or report, which throws.
/// Otherwise the process exits.
constexpr Seconds kTimeToThrow{10};

}  // namespace

Watchdog::Watchdog(HostCollective& host, Backend backend)
    : host_(host),
      backend_(std::move(backend)),
      timeout_(duration_from_env("CORRAL_EXCHANGE_TIMEOUT", std::chrono::minutes(10))),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::expect(const char* what, std::function<bool()> done) {
  const std::scoped_lock lock(mutex_);
  exchanges_.push_back({what, std::move(done), deadline_after(timeout_)});
}

void Watchdog::watch(const std::stop_token& stop) {
  std::optional<std::string> cause;
  while (!cause) {
    if (!sleep_for(stop, kPeriod)) return;
    cause = find_failure();
  }
  // The cause is recorded first, since an abort makes this rank and its peers fail in other ways.
  host_.fail(*cause);
  fmt::print(stderr, "corral: {}\n", *cause);
  // Abort on another thread, since an abort can hang too.
  const std::jthread aborting([this] {
    if (backend_.abort) backend_.abort();
  });
  if (sleep_for(stop, kTimeToThrow)) exit_now(1);
}

std::optional<std::string> Watchdog::find_failure() {
  try {
    if (auto failure = backend_.failure ? backend_.failure() : std::nullopt) return failure;
    const std::scoped_lock lock(mutex_);
    while (!exchanges_.empty() && exchanges_.front().done()) exchanges_.pop_front();
    if (exchanges_.empty() || Clock::now() < exchanges_.front().deadline) return std::nullopt;
    return fmt::format(
        "{} has not ended after {}: another rank is frozen, or has not come to it. If that rank "
        "is only slow, raise CORRAL_EXCHANGE_TIMEOUT",
        exchanges_.front().what, format_duration(timeout_));
    // Querying a CUDA event throws once any kernel has failed.
  } catch (const std::exception& error) {
    return error.what();
  }
}

/// Sleeps for `duration`. Returns false if a stop was requested.
bool Watchdog::sleep_for(const std::stop_token& stop, Seconds duration) {
  std::unique_lock lock(mutex_);
  return !alarm_.wait_for(lock, stop, duration, [&] { return stop.stop_requested(); });
}

}  // namespace corral::detail
