#pragma once

#include <map>

#include "corral/policies.h"
#include "tuning/policy/rung.h"

namespace corral::detail {

/// Throws InvalidInput, naming the option.
void validate(const Asha& options);

/// Li et al. 2020, "A System for Massively Parallel Hyperparameter Tuning". With promotion it is
/// their Algorithm 2: of the n trials at a rung the best floor(n / reduction) may go on, and higher
/// rungs are served first. Without, a trial is judged once, on arrival: it goes on if it is at
/// least as good as the one ranked max(floor(n / reduction), 1), itself counted.
class AshaPolicy final : public Policy {
 public:
  explicit AshaPolicy(const Asha& options) : options_(options) {}

  void observe(const Report& report) override;
  Ruling judge(const Report& report, const Trials& trials) override;
  std::vector<Wakeup> wake(const Trials& trials) override;
  bool uses_checkpoints() const override { return options_.promote; }

 private:
  /// The number of the highest rung at or below `step`, or -1.
  int rung_at(double step) const;
  std::size_t passing(const Rung& rung) const;

  Asha options_;
  std::map<int, Rung, std::greater<>> rungs_;  ///< Highest first.
};

}  // namespace corral::detail
