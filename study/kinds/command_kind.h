#pragma once

#include "study/kinds/trial_kind.h"

namespace corral::detail {

/// Any program, which gets its config as arguments and prints its reports.
class CommandKind final : public TrialKind {
 public:
  Abilities abilities(const Study& study) const override {
    return {.checkpoints = !study.checkpoint.path.empty(),
            .waits_at_reports = false,
            .restores_in_place = false};
  }
  void validate(const Study& study) const override;
  void check_code(const Study& study, const Cluster& cluster, bool simulated) const override;
  Hosts spawn(const Study& study, const Cluster& cluster, GroupOptions options) const override;
};

}  // namespace corral::detail
