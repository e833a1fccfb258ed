#pragma once

#include <optional>
#include <set>
#include <string>

#include "actors/protocol/messages.h"
#include "scheduler/placement/allocator.h"

namespace corral::detail {

/// What one group has reserved for its helpers, and those of them that have not ended.
struct Reservation {
  HelperResources reserved;
  Allocator allocator;  ///< Of one node, which has just that.
  std::size_t node = 0;
  std::set<RefId> helpers{};

  /// The group's own, from its end until its helpers' processes are gone too.
  std::optional<Lease> lease{};
  bool failed = false;

  /// Why a helper that asks for this cannot be placed. It follows the helper's name.
  std::string refusal_of(const Resources& request, bool fits_alone) const;
};

/// Where a rank stands, if it is that of a group with a reservation or of a helper.
struct Descent {
  RefId holder = 0;  ///< The group that has the reservation.
  PeerId rank = 0;   ///< The rank of that group from which it descends.
};

}  // namespace corral::detail
