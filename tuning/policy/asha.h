#pragma once

#include <map>
#include <optional>
#include <vector>

#include "corral/policies.h"
#include "tuning/policy/built_in.h"
#include "tuning/policy/rung.h"

namespace corral::detail {

/// Throws InvalidInput, naming the option.
void validate(const Asha& options);

/// The first rung that `Asha::auto_first_rung` chooses for trials of this many steps.
double first_rung_for(double length);

/// Li et al. 2020, "A System for Massively Parallel Hyperparameter Tuning". With promotion it is
/// their Algorithm 2: of the n trials at a rung the best floor(n / reduction) may go on, and higher
/// rungs are served first. Without, a trial is judged once, on arrival: it goes on if it is at
/// least as good as the one ranked max(floor(n / reduction), 1), itself counted.
class AshaPolicy final : public BuiltInPolicy {
 public:
  /// `length` is that of a trial in steps, if it is known.
  explicit AshaPolicy(const Asha& options, std::optional<double> length = std::nullopt);

  void observe(const Report& report) override;
  Ruling judge(const Report& report, const Trials& trials) override;
  double next_judged_step(double step) const override;
  std::vector<Wakeup> wake(const Trials& trials) override;
  bool uses_checkpoints() const override { return options_.promote; }

 private:
  struct Arrival {
    int trial;
    double previous_step;
    double step;
    double cost;
  };

  void record(const Arrival& arrival);
  void learn_length(const Trials& trials);

  /// The number of the highest rung at or below `step`, or -1.
  int rung_at(double step) const;
  std::size_t passing(const Rung& rung) const;

  Asha options_;  ///< `auto_first_rung` is set only until `first_rung` has been chosen.
  std::vector<Arrival> early_;                 ///< The reports until then.
  std::map<int, Rung, std::greater<>> rungs_;  ///< Highest first.
};

}  // namespace corral::detail
