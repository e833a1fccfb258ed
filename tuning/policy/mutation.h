#pragma once

#include <optional>

#include "tuning/search/domain.h"

namespace corral::detail {

/// Scales a number, or moves a choice to a neighbour in its list, and stays inside the domain. A
/// number with steps moves by at least one. A constant domain sets no bounds, except that an
/// integer keeps its sign. Nothing if the value is not of the domain's kind.
std::optional<Value> perturb(const Domain& domain, const Value& value, double factor);

}  // namespace corral::detail
