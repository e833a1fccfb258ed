#pragma once

#include <cstdint>
#include <vector>

#include "corral/scheduler/policy/policy.h"
#include "corral/scheduler/search/space.h"

namespace corral {

/// Population Based Training.
struct Pbt {
  /// Iterations between two chances to be replaced.
  std::int64_t interval = 1;

  /// The best and the worst share of the population. Each is rounded up, to at most half.
  double donor_fraction = 0.25;
  double replaced_fraction = 0.25;

  /// The chance that a parameter is drawn afresh rather than perturbed.
  double resample_probability = 0.25;

  /// A perturbed number is multiplied by one of these.
  std::vector<double> factors{0.8, 1.2};
};

namespace detail {

/// Throws InvalidInput, naming the option.
void validate(const Pbt& options);

/// Scales a number, or moves a choice to a neighbour in its list, and stays inside the domain. An
/// integer moves by at least one.
Value perturb(const Domain& domain, const Value& value, double factor);

/// Asynchronous PBT with truncation selection (Jaderberg et al. 2017, "Population Based Training of
/// Neural Networks"). Trials save at every interval and are ranked by what they saved, so a clone
/// gets the very state that earned the score and its donor is never asked for anything.
class PbtPolicy final : public Policy {
 public:
  PbtPolicy(Pbt options, Space space, std::uint64_t seed);

  Ruling judge(const Report& report, const Trials& trials) override;
  bool uses_checkpoints() const override { return true; }

 private:
  Config explore(Config config, Random& random) const;

  Pbt options_;

  Space space_;
  std::uint64_t seed_;
};

}  // namespace detail
}  // namespace corral
