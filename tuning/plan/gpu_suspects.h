#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "scheduler/topology/topology.h"

namespace corral::detail {

/// Finds, by experiment, a faulty GPU that NVML and the GPU check both pass.
///
/// A GPU is suspected when several trials in a row fail on it, or when one's last words blame it.
/// Those trials are then cross-checked: each runs once more, for free, on other GPUs. Anything that
/// works on the GPU clears it.
///
/// It is found faulty when two of them have got past the point where they failed. But a trial that
/// was killed by chance would do that too, so unless both blamed the GPU, two more must have failed
/// on it. A trial that fails its cross-check shows that this study has bad configs, so a longer row
/// is needed from then on.
class GpuSuspects {
 public:
  using Gpus = std::vector<GpuId>;

  /// `total` counts the GPUs of all nodes.
  explicit GpuSuspects(std::int64_t total) : total_(total) {}

  /// Takes a failure, after `iterations`, that nothing else explains. Gives the trials that are now
  /// to be cross-checked, which may include earlier ones.
  std::vector<int> failed(int trial, const Gpus& gpus, std::int64_t iterations, bool hints_at_gpu);

  /// The trial has done this many iterations in all, the latest on `gpus`.
  void advanced(int trial, const Gpus& gpus, std::int64_t iterations);

  /// An attempt has ended without a failure.
  void ended_well(int trial, const Gpus& gpus, bool completed);

  /// What the trial's next attempt should keep off. Empty unless that is a cross-check.
  Gpus avoided_by(int trial) const;

  struct Verdict {
    Gpus faulty;
    std::vector<int> wronged;  ///< The trials that are still charged for a failure on those.
  };

  /// What has been found since the last call.
  Verdict take_verdict();

 private:
  /// A trial's failure on GPUs that have not been cleared since.
  struct Case {
    Gpus gpus;
    std::int64_t iterations = 0;
    bool hints_at_gpu = false;
    bool is_cross_checked = false;
    bool passed_elsewhere = false;
  };

  std::set<GpuId> gpus_with_cases() const;
  std::size_t count_cases(const GpuId& gpu, const auto& wanted) const;
  bool is_proven_faulty(const GpuId& gpu) const;
  void clear(const Gpus& gpus);

  std::int64_t total_;
  std::size_t row_needed_ = 3;
  std::map<int, Case> cases_;    ///< By trial.
  std::set<int> cross_checked_;  ///< A trial gets one cross-check.
  Gpus faulty_;
  bool has_new_evidence_ = false;
};

}  // namespace corral::detail
