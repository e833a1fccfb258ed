#pragma once

#include <cmath>
#include <map>
#include <vector>

#include "corral/policies.h"
#include "tuning/policy/built_in.h"
#include "tuning/policy/rung.h"

namespace corral::detail {

/// Throws InvalidInput, naming the option.
void validate(const Median& options);

/// Golovin et al. 2017, "Google Vizier: A Service for Black-Box Optimization": stops a trial whose
/// best score so far is worse than the median of the others' running averages at the same step.
/// Unfinished trials count among the others, as they must when many start together.
class MedianPolicy final : public BuiltInPolicy {
 public:
  explicit MedianPolicy(const Median& options) : options_(options) {}

  void observe(const Report& report) override;
  Ruling judge(const Report& report, const Trials& trials) override;
  double next_judged_step(double step) const override {
    return next_multiple(options_.interval, step);
  }

 private:
  /// Running totals of a trial's finite costs, up to one report.
  struct Summary {
    double step = 0;
    double sum = 0;
    double count = 0;
    double best = HUGE_VAL;
  };

  double check_at(const Report& report) const {
    return std::floor(report.step / options_.interval);
  }

  Median options_;
  std::map<int, std::vector<Summary>> curves_;
  std::map<double, Rung> averages_;
};

}  // namespace corral::detail
