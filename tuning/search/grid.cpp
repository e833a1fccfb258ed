#include "tuning/search/grid.h"

namespace corral::detail {

std::optional<Config> GridWalk::next() {
  if (done_) return std::nullopt;
  const Axes::Point point =
      axes_.point([&](std::size_t axis) { return nth_value(axes_[axis].domain, indexes_[axis]); });
  // Advance the indexes like an odometer, skipping parameters whose `when` does not hold.
  done_ = true;
  for (std::size_t axis = axes_.size(); done_ && axis-- > 0;) {
    done_ = !point[axis] || ++indexes_[axis] == count_values(axes_[axis].domain).value_or(1);
    if (done_) indexes_[axis] = 0;
  }
  return axes_.config_at(point);
}

}  // namespace corral::detail
