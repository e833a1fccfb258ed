#pragma once

#include <map>
#include <memory>

#include "tuning/policy/built_in.h"

namespace corral::detail {

/// Shows another policy only the reports that have the study's metric, since a trial may validate
/// less often than it reports. Each of those stands for the reports since the last one, so a rung
/// or an interval that they passed counts at it.
class ScoredOnly final : public BuiltInPolicy {
 public:
  ScoredOnly(std::unique_ptr<BuiltInPolicy> policy, std::string metric)
      : policy_(std::move(policy)), metric_(std::move(metric)) {}

  void observe(const Report& report) override;
  Ruling judge(const Report& report, const Trials& trials) override;
  double next_judged_step(double step) const override { return policy_->next_judged_step(step); }
  std::vector<Wakeup> wake(const Trials& trials) override { return policy_->wake(trials); }
  bool uses_checkpoints() const override { return policy_->uses_checkpoints(); }

 private:
  /// The steps that a trial's latest report stands for.
  struct Span {
    double from = 0;
    double to = 0;
    bool is_scored = true;
  };

  Report widened(Report report) const;

  std::unique_ptr<BuiltInPolicy> policy_;
  std::string metric_;
  std::map<int, Span> spans_;
};

}  // namespace corral::detail
