#pragma once

#include <cstdint>
#include <map>

namespace corral::detail {

/// Tells a fault of the machine that passes from one that stays. Such faults cost a trial no retry,
/// so without a limit it would be tried for ever.
class MachineFaults {
 public:
  static constexpr int kMostInARow = 5;

  /// Counts a fault that has ended an attempt after `iterations`. Returns true if it is the last of
  /// `kMostInARow`, over which the trial has got no further.
  bool persists(int trial, std::int64_t iterations) {
    Streak& streak = streaks_[trial];
    if (iterations > streak.furthest) streak = {.furthest = iterations};
    return ++streak.faults >= kMostInARow;
  }

 private:
  struct Streak {
    std::int64_t furthest = 0;
    int faults = 0;
  };

  std::map<int, Streak> streaks_;
};

}  // namespace corral::detail
