#pragma once

#include <string>

#include "actors/sharing.h"
#include "corral/value.h"

/// Who holds a node's GPUs and who waits for them, for people and as JSON.

namespace corral::detail {

std::string format_top(const Topology& node, const NodeUse& use);
Value top_json(const Topology& node, const NodeUse& use);

}  // namespace corral::detail
