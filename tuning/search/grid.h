#pragma once

#include <optional>
#include <vector>

#include "tuning/search/axes.h"

namespace corral::detail {

/// Walks through every config of a finite space, with the last parameter changing fastest.
class GridWalk {
 public:
  explicit GridWalk(Axes axes) : axes_(std::move(axes)), indexes_(axes_.size()) {}

  /// The next config, or nothing after the last.
  std::optional<Config> next();

 private:
  Axes axes_;
  std::vector<std::uint64_t> indexes_;
  bool done_ = false;
};

}  // namespace corral::detail
