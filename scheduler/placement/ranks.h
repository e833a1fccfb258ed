#pragma once

#include <algorithm>

#include "corral/resources.h"

namespace corral::detail {

inline constexpr int kMaxRanks = 256;

inline int rank_count(const Resources& request) {
  return request.ranks.value_or(std::max(request.gpus, 1));
}

}  // namespace corral::detail
