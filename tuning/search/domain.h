#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "corral/space.h"

namespace corral::detail {

/// Throws InvalidInput, with the likely fix, for a domain that holds no value.
void validate(const Domain& domain);

/// The number of values in the domain, or nothing if it is continuous.
std::optional<std::uint64_t> count_values(const Domain& domain);

/// The value at `index`, counted from 0. The domain must not be continuous.
Value nth_value(const Domain& domain, std::uint64_t index);

/// Maps [0, 1] onto the domain, so that a uniform `position` gives its distribution.
Value value_at(const Domain& domain, double position);

/// The inverse of `value_at`. A number outside a range gives a position below 0 or above 1. Returns
/// nothing if the value is of another kind, or is not among the choices.
std::optional<double> position_of(const Domain& domain, const Value& value);

/// Whether the value is between the ends, or among the choices.
bool lies_in(const Domain& domain, const Value& value);

/// An integer or a float, as a float.
std::optional<double> number_in(const Value& value);

/// Equality, but 1 and 1.0 are the same.
bool same_value(const Value& one, const Value& other);

/// The value's index in the choice. A choice may list both 1 and 1.0, so an exact match is
/// preferred to one that is only the `same_value`.
std::optional<std::size_t> index_in(const Choice& choice, const Value& value);

}  // namespace corral::detail
