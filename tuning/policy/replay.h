#pragma once

#include <cstdint>
#include <vector>

#include "corral/policies.h"

namespace corral::detail {

/// Throws InvalidInput.
void validate(const Replay& options);

class ReplayPolicy final : public Policy {
 public:
  explicit ReplayPolicy(Replay options) : options_(std::move(options)) {}

  Ruling judge(const Report& report, const Trials& trials) override;
  bool uses_checkpoints() const override { return options_.schedule.size() > 1; }

 private:
  Replay options_;
};

}  // namespace corral::detail
