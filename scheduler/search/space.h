#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "corral/runtime/config.h"
#include "corral/scheduler/search/random.h"

namespace corral {

struct Uniform {
  double low = 0;
  double high = 1;
};

/// Uniform in the logarithm. Both ends are above 0.
struct LogUniform {
  double low = 1;
  double high = 1;
};

/// Both ends are included.
struct IntRange {
  std::int64_t low = 0;
  std::int64_t high = 0;
};

/// PBT moves between neighbours, so list the values in order if they have one.
struct Choice {
  std::vector<Value> values;
};

/// The values that one parameter may take. A plain Value is a constant.
using Domain = std::variant<Value, Uniform, LogUniform, IntRange, Choice>;

/// Parameters by name. A dotted name puts the parameter in a group.
using Space = std::map<std::string, Domain>;

namespace detail {

/// Throws InvalidInput, with the likely fix, for a domain that holds no value.
void validate(const Domain& domain);

Value sample(const Domain& domain, Random& random);

/// Random search (Bergstra and Bengio 2012). Each value depends only on the seed, the trial's
/// number and the parameter's name: not on timing, on other trials, or on the other parameters.
Config random_config(const Space& space, std::uint64_t seed, int trial);

/// Fits the config of an unfinished trial to a space that has changed. It takes new parameters from
/// `drawn`, and new values of what was and still is a constant. It keeps the rest.
void carry_over(Config& config, const Space& before, const Config& drawn, const Space& after);

}  // namespace detail
}  // namespace corral
