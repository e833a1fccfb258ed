#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "corral/scheduler/placement/resources.h"

namespace corral::detail {

/// The resources and the number of trials that overrides give when there is no study file.
std::pair<Resources, std::optional<int>> read_request(const std::vector<std::string>& overrides);

}  // namespace corral::detail
