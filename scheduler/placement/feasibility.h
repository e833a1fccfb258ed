#pragma once

#include <optional>
#include <string>

#include "scheduler/placement/grouping.h"

namespace corral::detail {

/// Throws InvalidInput if the request makes no sense on any node.
void validate(const Resources& request);

/// Why the request would not fit even if all the `usable` GPUs were idle: the need, the capacity
/// and a remedy. Nothing if it would fit.
std::optional<std::string> why_never(const Topology& node, const GpuSet& usable,
                                     const Resources& request);

}  // namespace corral::detail
