#pragma once

#include "scheduler/placement/node_capacity.h"

/// A group may reserve resources for its helpers. It then has one lease for both, which is divided.

namespace corral::detail {

/// The request for that lease.
Resources with_helpers(Resources own, const HelperResources& helpers);

struct Division {
  Placement own;         ///< The group's ranks, on the best-connected of the lease's GPUs.
  Topology for_helpers;  ///< A node that has just what was reserved.
};

/// Divides a lease on `node`, which `with_helpers` has given the `total` request for.
Division divide(const Topology& node, const Placement& lease, const Resources& total,
                const HelperResources& helpers, const Environment& inherited);

}  // namespace corral::detail
