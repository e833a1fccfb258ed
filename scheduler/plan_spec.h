#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "corral/scheduler/placement/resources.h"
#include "corral/scheduler/policy/asha.h"
#include "corral/scheduler/policy/median.h"
#include "corral/scheduler/policy/pbt.h"
#include "corral/scheduler/policy/replay.h"
#include "corral/scheduler/search/search.h"
#include "corral/scheduler/stop_rules.h"

namespace corral {

/// Every trial runs to its end.
struct Fifo {};

using PolicyChoice = std::variant<Fifo, Asha, Median, Pbt, Replay, Custom<Policy>>;

struct CheckpointRules {
  /// Iterations between checkpoints on disk. 0 writes only those that a trial cannot do without.
  /// By default, one every five minutes and whenever the policy has a trial save.
  std::optional<std::int64_t> every{};

  /// How many of a trial's latest stay on disk, beside its best.
  int keep = 1;
};

/// Hard limits, which need nothing from the trial.
struct Timeouts {
  /// An attempt that takes longer for one iteration, or to come to its first report, fails.
  std::optional<Duration> iteration{};

  /// A trial that has run for longer, over all its attempts, fails for good.
  std::optional<Duration> trial{};

  /// One run or resume stops after this long, as if it were interrupted.
  std::optional<Duration> study{};

  /// The time that a trial has to wind up before it is killed.
  Duration grace{10};
};

/// How the latest run or resume of a study stands.
enum class StudyState : std::uint8_t {
  running,
  finished,
  exhausted,  ///< Finished with fewer trials than asked for, as no config was left.
  interrupted,
  timed_out,
  gave_up,  ///< Its first trials all failed in the same way.
  died,     ///< Its driver was killed, or could not go on.
};

std::string_view to_string(StudyState state);

namespace detail {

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

}  // namespace detail
}  // namespace corral
