#include "tuning/plan/trial_record.h"

#include <array>
#include <ranges>

namespace corral {

std::string_view to_string(TrialState state) {
  constexpr std::array kNames{"pending", "running", "paused", "completed", "stopped", "failed"};
  return kNames.at(static_cast<std::size_t>(state));
}

namespace detail {

const CheckpointRecord* TrialRecord::current_checkpoint() const {
  if (checkpoints.empty()) return nullptr;
  const TrainingState& saved = checkpoints.back().state;
  return saved.exploit == exploit && saved.iterations == iterations ? &checkpoints.back() : nullptr;
}

const CheckpointRecord* TrialRecord::checkpoint_of(const Score& report) const {
  for (const CheckpointRecord& record : checkpoints | std::views::reverse) {
    const CheckpointId& saved = record.checkpoint;
    if (saved.trial == id && saved.exploit == report.exploit && saved.iteration == report.iteration)
      return &record;
  }
  return nullptr;
}

}  // namespace detail
}  // namespace corral
