#pragma once

#include <array>
#include <map>
#include <optional>

#include "tuning/plan/trial_record.h"

namespace corral::detail {

/// The trials that wait to run. A trial stands in at most one line, and the queue keeps its `held`
/// and `waiting_for` in step with that.
class TrialQueue {
 public:
  enum class Line : std::uint8_t {
    first,  ///< Goes before new trials.
    last,   ///< Goes after new trials.
    held,   ///< Goes nowhere until the policy wakes it.
  };

  /// Puts the trial at the end of the line, out of any other.
  void add(TrialRecord& trial, Line line);

  /// Does nothing to a trial that stands in no line.
  void remove(TrialRecord& trial);

  /// The trial that has stood in the line for longest.
  std::optional<int> front(Line line) const;

  std::size_t size(Line line) const { return sizes_.at(static_cast<std::size_t>(line)); }

 private:
  using Place = std::pair<Line, std::uint64_t>;

  std::map<Place, int> trials_;
  std::map<int, Place> places_;
  std::array<std::size_t, 3> sizes_{};
  std::uint64_t arrivals_ = 0;
};

}  // namespace corral::detail
