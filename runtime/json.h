#pragma once

#include <string>
#include <string_view>

#include "corral/config.h"

namespace corral::detail {

/// On one line, with keys in order. NaN and the infinities become null, and bytes that are not
/// UTF-8 become U+FFFD. What could steer a terminal is escaped. Floats are as `float_text` has
/// them.
std::string to_json(const Value& value);

bool is_json(std::string_view text);

/// Throws Error.
Value from_json(std::string_view text);

/// Throws Error unless `value` is a map.
Config object_in(const Value& value);

/// A form that survives JSON, with NaN and the infinities as text; and its inverse.
Value exact_metrics(const Metrics& metrics);
Metrics metrics_in(const Config& entries);

template <class Range>
Value list_of(const Range& items) {
  return Value::List(items.begin(), items.end());
}

template <class Map>
Value map_of(const Map& entries) {
  return Value::Map(entries.begin(), entries.end());
}

}  // namespace corral::detail
