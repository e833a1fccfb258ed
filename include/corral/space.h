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

/// Real numbers from `low` to `high`, all equally likely.
struct Uniform {
  double low = 0;
  double high = 1;
  double step = 0;  ///< If above 0, the values are `low` plus a multiple of this.

  bool operator==(const Uniform&) const = default;
};

/// Real numbers from `low` to `high`, uniform in the logarithm. Both ends must be above 0.
struct LogUniform {
  double low = 1;
  double high = 1;

  bool operator==(const LogUniform&) const = default;
};

/// The integers from `low` to `high`, both included, that are `low` plus a multiple of `step`.
struct IntRange {
  std::int64_t low = 0;
  std::int64_t high = 0;
  std::int64_t step = 1;
  bool log = false;  ///< Uniform in the logarithm. That needs `low` above 0, and a `step` of 1.

  bool operator==(const IntRange&) const = default;
};

/// One of these values, of which there must be at least one. PBT moves between neighbours, so list
/// the values in order if they have one.
struct Choice {
  std::vector<Value> values;

  bool operator==(const Choice&) const = default;
};

/// The values that one parameter may take. A plain Value is a constant.
using Domain = std::variant<Value, Uniform, LogUniform, IntRange, Choice>;

/// A condition. It holds if each of these parameters has one of the values listed for it.
using When = std::map<std::string, std::vector<Value>>;

/// One parameter of a space. Any domain converts to a parameter with no condition.
struct Parameter {
  Parameter() = default;
  template <std::convertible_to<Domain> Values>
  Parameter(Values values, When only_when = {})
      : domain(std::move(values)), when(std::move(only_when)) {}

  Domain domain;
  When when;  ///< A config has the parameter only if this holds.
};

/// Parameters by name. A dotted name puts the parameter in a group. An invalid space makes `run` or
/// `Search` throw InvalidInput, naming the parameter.
using Space = std::map<std::string, Parameter>;

}  // namespace corral
