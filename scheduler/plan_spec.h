#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "corral/scheduler/placement/resources.h"
#include "corral/scheduler/policy/pbt.h"
#include "corral/scheduler/search/space.h"

namespace corral {

/// Every trial runs to its end.
struct Fifo {};

using PolicyChoice = std::variant<Fifo, Pbt>;

struct StopRules {
  /// Without it a trial runs until its trainable ends.
  std::optional<std::int64_t> iterations{};
};

struct CheckpointRules {
  /// Iterations between checkpoints on disk. 0 writes only a trial's last.
  std::int64_t every = 0;

  /// How many of a trial's checkpoints stay on disk.
  int keep = 1;
};

namespace detail {

/// The part of a study that decisions depend on.
struct PlanSpec {
  Objective objective;
  int trials = 1;
  std::uint64_t seed = 0;
  Resources resources;
  std::string gpus_parameter;  ///< If set, this parameter gives each trial's `resources.gpus`.
  std::optional<int> max_concurrent;
  Space space;
  PolicyChoice policy;
  StopRules stop;
  CheckpointRules checkpoint;
  int max_failures = 0;
};

}  // namespace detail
}  // namespace corral
