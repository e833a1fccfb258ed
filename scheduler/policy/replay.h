#pragma once

#include <cstdint>
#include <vector>

#include "corral/scheduler/policy/policy.h"

namespace corral {

/// One part of a schedule: from this iteration on, the weights trained with this config.
struct Stretch {
  std::int64_t iteration = 0;  ///< Those that were done before it.
  int trial = 0;               ///< Who trained them.
  Config config;
};

/// Trains from scratch by a schedule that PBT has found. The first trial has the seed of the
/// schedule's first, so a deterministic trainable ends with the very same weights.
struct Replay {
  std::vector<Stretch> schedule;
};

namespace detail {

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

}  // namespace detail
}  // namespace corral
