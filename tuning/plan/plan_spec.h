#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "scheduler/placement/ranks.h"
#include "tuning/plan/stop_rules.h"
#include "tuning/policy/asha.h"
#include "tuning/policy/median.h"
#include "tuning/policy/pbt.h"
#include "tuning/policy/replay.h"
#include "tuning/search/config_source.h"

namespace corral::detail {

struct Topology;

/// The part of a study that decisions depend on.
struct PlanSpec {
  Objective objective;
  int trials = 1;
  std::uint64_t seed = 0;
  Resources resources;
  std::string gpus_parameter;  ///< If set, this parameter gives each trial's `resources.gpus`.
  std::optional<int> max_concurrent;
  Space space;
  std::vector<Config> initial;
  SearchChoice search;
  PolicyChoice policy;
  StopRules stop;
  CheckpointRules checkpoint;
  int max_failures = 0;
  Timeouts timeout;
  int give_up_after = 0;
  bool can_save = true;  ///< False for command trials.

  /// Ask for the next trial's GPUs even while the study's own trials fill the node.
  bool always_asks = false;
};

/// Both throw InvalidKey if the spec is not sound.
std::unique_ptr<Policy> make_policy(const PlanSpec& spec);
ConfigSource make_config_source(const PlanSpec& spec);

/// For a grid: the `earlier` trials, and one for each config that they have left. Throws InvalidKey
/// if that is over 100,000.
int trials_for_grid(PlanSpec spec, std::span<const TrialRecord> earlier = {});

std::uint64_t seed_of_trial(const PlanSpec& spec, int trial);

/// What a trial with this config asks for. `node` only sizes a request without GPUs.
Resources request_for(const PlanSpec& spec, const Topology& node, const Config& config);

/// What `gpus_parameter` may be: all of few values, and the first and the last of many.
std::vector<Value> possible_gpu_counts(const PlanSpec& spec);

/// Every request that a trial of this study could make.
std::vector<Resources> possible_requests(const PlanSpec& spec, const Topology& node);

}  // namespace corral::detail
