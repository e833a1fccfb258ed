#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "corral/space.h"

namespace corral::detail {

/// Throws InvalidInput, with the likely fix, for a domain that holds no value.
void validate(const Domain& domain);

/// Nothing if they are too many to count.
std::optional<std::uint64_t> count_values(const Domain& domain);

/// For a domain whose values can be counted.
Value nth_value(const Domain& domain, std::uint64_t index);

/// Maps [0, 1] onto the domain, so that a uniform `position` gives its distribution.
Value value_at(const Domain& domain, double position);

/// The inverse, which goes on past 0 and 1 for a number outside a range. Nothing if the value is of
/// another kind, or is not among the choices.
std::optional<double> position_of(const Domain& domain, const Value& value);

/// Whether the value is between the ends, or among the choices.
bool lies_in(const Domain& domain, const Value& value);

/// An integer or a float, as a float.
std::optional<double> number_in(const Value& value);

/// Equality, but 1 and 1.0 are the same.
bool same_value(const Value& one, const Value& other);

/// The value's place in the list. A choice may have both 1 and 1.0, so the one of its own type
/// comes before one that is only the `same_value`.
std::optional<std::size_t> index_in(const Choice& choice, const Value& value);

}  // namespace corral::detail
