#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "corral/value.h"

namespace corral {

struct Uniform {
  double low = 0;
  double high = 1;
  double step = 0;  ///< If above 0, only `low` plus a multiple of it.

  bool operator==(const Uniform&) const = default;
};

/// Uniform in the logarithm. Both ends are above 0.
struct LogUniform {
  double low = 1;
  double high = 1;

  bool operator==(const LogUniform&) const = default;
};

/// Both ends are included.
struct IntRange {
  std::int64_t low = 0;
  std::int64_t high = 0;
  std::int64_t step = 1;
  bool log = false;  ///< Uniform in the logarithm. Then `low` is above 0, and `step` is 1.

  bool operator==(const IntRange&) const = default;
};

/// PBT moves between neighbours, so list the values in order if they have one.
struct Choice {
  std::vector<Value> values;

  bool operator==(const Choice&) const = default;
};

/// The values that one parameter may take. A plain Value is a constant.
using Domain = std::variant<Value, Uniform, LogUniform, IntRange, Choice>;

/// Holds if each of these parameters has one of its listed values.
using When = std::map<std::string, std::vector<Value>>;

struct Parameter {
  Parameter() = default;
  template <std::convertible_to<Domain> Values>
  Parameter(Values values, When only_when = {})
      : domain(std::move(values)), when(std::move(only_when)) {}

  Domain domain;
  When when;  ///< A config has the parameter only if this holds.
};

/// Parameters by name. A dotted name puts the parameter in a group.
using Space = std::map<std::string, Parameter>;

}  // namespace corral
