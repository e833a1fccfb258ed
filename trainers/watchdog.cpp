#include "trainers/watchdog.h"

#include <fmt/core.h>

#include "runtime/process/child.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr Seconds kPeriod{0.1};

/// After a failure, the rank has this long to come to its next exchange or report, and throw.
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
    if (!rest(stop, kPeriod)) return;
    cause = find_failure();
  }
  // The cause is recorded first, since an abort makes this rank and its peers fail in other ways.
  host_.fail(*cause);
  fmt::print(stderr, "corral: {}\n", *cause);
  // On a thread of its own, since an abort can hang too.
  const std::jthread aborting([this] {
    if (backend_.abort) backend_.abort();
  });
  if (rest(stop, kTimeToThrow)) exit_now(1);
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
  } catch (const std::exception& error) {  // As CUDA does once any kernel has failed.
    return error.what();
  }
}

/// False if it is told to stop.
bool Watchdog::rest(const std::stop_token& stop, Seconds duration) {
  std::unique_lock lock(mutex_);
  return !alarm_.wait_for(lock, stop, duration, [&] { return stop.stop_requested(); });
}

}  // namespace corral::detail
