#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "corral/config.h"
#include "corral/space.h"
#include "tuning/packing/footprint.h"

namespace corral::detail {

/// Bounds the memory that a config needs, from configs that have been measured. It never
/// extrapolates: a config is bounded only by one that is at least as large in every parameter.
///
/// At first it assumes that memory grows with any number, except with floats of 1 or less such as a
/// learning rate, and that other values cannot be compared. A measurement that exceeds its bound
/// corrects the assumption.
class SizeModel {
 public:
  explicit SizeModel(const Space& space);

  /// Nothing if the config may be larger than all that have been measured.
  std::optional<Footprint> bound(const Config& config) const;

  void add(const Config& config, Footprint footprint);

  /// Keeps what it has learnt of the parameters.
  void forget_measurements() { measured_.clear(); }

  /// The least and the most GPU memory that has been measured. Nothing before the first.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> range_bytes() const;

 private:
  /// How memory changes as a parameter grows.
  enum class Trend : std::uint8_t { none, rising, falling, unknown };

  struct Measured {
    Value::Map values;
    Footprint footprint;
  };

  Value::Map values_of(const Config& config) const;
  bool is_at_least(const Value::Map& one, const Value::Map& other) const;
  void correct(const Value::Map& larger, const Value::Map& smaller);

  std::map<std::string, Trend> trends_;
  std::deque<Measured> measured_;
};

}  // namespace corral::detail
