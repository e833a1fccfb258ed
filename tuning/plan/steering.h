#pragma once

#include <optional>
#include <string>
#include <vector>

#include "corral/study.h"
#include "scheduler/topology/topology.h"

namespace corral::detail {

/// A change to a running study, which has been checked.
struct Steering {
  Study study;                ///< It differs from the running one only as `adopt_limits` allows.
  std::vector<Config> added;  ///< To try next. They are also at the end of `study.initial`.
  std::optional<std::string> devices;
  Nodes nodes;                       ///< With those devices.
  std::vector<std::string> changes;  ///< In words, a line for each.
};

/// Copies the settings that may change while a study runs.
void adopt_limits(Study& running, const Study& changed);

/// Their keys, for a message.
inline constexpr const char* kSteerableKeys =
    "trials, max_concurrent, max_failures, stop, timeout, checkpoint.every and show";

}  // namespace corral::detail
