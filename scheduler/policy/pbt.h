#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "corral/scheduler/policy/policy.h"
#include "corral/scheduler/search/space.h"

namespace corral {

/// Population Based Training.
struct Pbt {
  /// Steps between two chances to be replaced.
  double interval = 1;

  /// Nobody is replaced before this step.
  double burn_in = 0;

  /// Have all members wait for each other at every interval.
  bool synchronous = false;

  /// The best and the worst share of the population. Each is rounded up, and they never overlap.
  double donor_fraction = 0.25;
  double replaced_fraction = 0.25;

  /// The chance that a parameter is drawn afresh rather than perturbed.
  double resample_probability = 0.25;

  /// A perturbed number is multiplied by a draw from this.
  Domain factors = Choice{{0.8, 1.2}};

  /// The parameters that change, each with its range or else with that of the space. By default,
  /// all that are not constant.
  std::map<std::string, std::optional<Domain>> mutate{};
};

namespace detail {

/// Throws InvalidInput, naming the option.
void validate(const Pbt& options, const Space& space);

/// Truncation selection, from Jaderberg et al. 2017, "Population Based Training of Neural
/// Networks". Trials save at every interval and are ranked by what they saved, so a clone gets the
/// very state that earned the score and its donor is never asked for anything.
class PbtPolicy final : public Policy {
 public:
  PbtPolicy(Pbt options, const Space& space, std::uint64_t seed);

  Ruling judge(const Report& report, const Trials& trials) override;
  std::vector<Wakeup> wake(const Trials& trials) override;
  bool uses_checkpoints() const override { return true; }

 private:
  std::optional<Clone> exploit(int trial, double cost, const Trials& trials) const;
  Config explore(const Config& config, const Random& random) const;

  Pbt options_;
  Axes axes_;
  std::uint64_t seed_;
};

}  // namespace detail
}  // namespace corral
