#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "corral/config.h"
#include "runtime/random.h"
#include "tuning/search/domain.h"

namespace corral::detail {

/// A space's parameters in dependency order: each comes after those that its `when` names.
class Axes {
 public:
  struct Axis {
    std::string name;
    Domain domain;
    std::vector<std::pair<std::size_t, std::vector<Value>>> conditions;
  };

  /// A value for each axis, or nothing for an axis whose `when` does not hold.
  using Point = std::vector<std::optional<Value>>;

  /// Throws InvalidKey if the space is invalid.
  explicit Axes(const Space& space);

  std::size_t size() const { return axes_.size(); }
  const Axis& operator[](std::size_t axis) const { return axes_[axis]; }

  /// Builds a point by calling `pick`, in order, for each axis whose `when` holds.
  Point point(const std::function<Value(std::size_t axis)>& pick) const;
  Config config_at(const Point& point) const;

  /// Takes the values that `given` has, and draws the others: random search (Bergstra and Bengio
  /// 2012). A value depends only on `random` and the parameter's name, not on other parameters.
  Config draw(const Random& random, const Config& given = {}) const;

 private:
  std::size_t add(const Space& space, const std::string& name, std::size_t depth);

  std::vector<Axis> axes_;
  std::map<std::string, std::size_t> numbers_;
};

inline bool is_constant(const Domain& domain) { return std::holds_alternative<Value>(domain); }

/// Fits the config of an unfinished trial to a space that has changed. New parameters are drawn,
/// and a constant that is still a constant takes its new value. If the trial `starts_over`, values
/// that now lie outside their domains are drawn again too.
void carry_over(Config& config, bool starts_over, const Space& before, const Space& after,
                const Random& random);

/// As Config::set, for one of a space's parameters. A name may be both a parameter and the prefix
/// of others, as "optim" is of "optim.lr". It then cannot be a group, so the others lie beside it,
/// under keys that keep their dots. `is_parameter` tells which names are.
void set_parameter(Config& config, std::string_view name, Value value,
                   const std::function<bool(const std::string&)>& is_parameter);
void set_parameter(Config& config, std::string_view name, Value value, const Space& space);

}  // namespace corral::detail
