#pragma once

#include <chrono>

#include "corral/duration.h"

namespace corral::detail {

using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;
using Seconds = Duration;

inline constexpr TimePoint kNever = TimePoint::max();

/// Seconds since the Unix epoch, for what other processes and later runs will read.
inline double wall_time() {
  return Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// The moment `timeout` from now. A timeout too long for the clock means never.
inline TimePoint deadline_after(Seconds timeout) {
  constexpr std::chrono::years kLongest{100};
  if (timeout > kLongest) return kNever;
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(timeout);
}

/// The time left, rounded up, as poll(2) takes it.
inline int poll_timeout_ms(TimePoint deadline) {
  if (deadline == kNever) return -1;
  constexpr std::chrono::milliseconds kLongest = std::chrono::hours(1);
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return left.count() < 0 ? 0 : static_cast<int>(std::min(left, kLongest).count());
}

}  // namespace corral::detail
