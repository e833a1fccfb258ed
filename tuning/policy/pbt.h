#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "corral/policies.h"
#include "tuning/policy/built_in.h"
#include "tuning/search/axes.h"

namespace corral::detail {

/// Throws InvalidInput, naming the option.
void validate(const Pbt& options, const Space& space);

/// Truncation selection, from Jaderberg et al. 2017, "Population Based Training of Neural
/// Networks". Trials save at every interval and are ranked by what they saved, so a clone gets the
/// very state that earned the score and its donor is never asked for anything.
class PbtPolicy final : public BuiltInPolicy {
 public:
  PbtPolicy(Pbt options, const Space& space, std::uint64_t seed);

  Ruling judge(const Report& report, const Trials& trials) override;
  double next_judged_step(double step) const override {
    return next_multiple(options_.interval, step);
  }
  std::vector<Wakeup> wake(const Trials& trials) override;
  bool uses_checkpoints() const override { return true; }

 private:
  std::optional<Clone> exploit(int trial, double cost, const Trials& trials) const;
  Config explore(const Config& config, const Random& random) const;

  Pbt options_;
  Axes axes_;
  std::uint64_t seed_;
};

}  // namespace corral::detail
