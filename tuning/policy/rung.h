#pragma once

#include <algorithm>
#include <utility>
#include <vector>

namespace corral::detail {

/// The costs that trials had at one point of their training, best first.
class Rung {
 public:
  struct Entry {
    double cost;
    int trial;
  };

  /// Records a trial's cost, replacing any that it had. Equal costs stay in order of arrival.
  void record(int trial, double cost) {
    std::erase_if(entries_, [trial](const Entry& entry) { return entry.trial == trial; });
    entries_.insert(std::ranges::upper_bound(entries_, cost, {}, &Entry::cost), {cost, trial});
  }

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
};

}  // namespace corral::detail
