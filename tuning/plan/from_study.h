#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "corral/study.h"
#include "scheduler/topology/topology.h"
#include "tuning/plan/objective.h"
#include "tuning/search/config_source.h"

/// What follows from a study's settings: its algorithms, its trials' seeds and their requests.

namespace corral::detail {

/// What a kind of trial can do. The defaults are those of a trainable.
struct Abilities {
  bool checkpoints = true;        ///< corral can save its state, and start it from that.
  bool waits_at_reports = true;   ///< It waits for an answer, so it can be told to pause or leave.
  bool restores_in_place = true;  ///< Its ranks can take another state without a restart.

  /// It saves when it sees fit, so a request to save may come back empty.
  bool saves_itself() const { return checkpoints && !waits_at_reports; }
};

Objective objective_of(const Study& study);

/// The study's `trials`, which counts configs, times its `repeats`.
inline int trial_count(const Study& study) { return study.trials * study.repeats; }

/// Whether the searcher is told of running trials' latest scores before each ask. Under a policy
/// that stops trials early, the best ones run longest, so it would otherwise know little but the
/// worst.
bool learns_from_running_trials(const Study& study);

/// Both throw InvalidKey if the settings are not sound.
std::unique_ptr<Policy> make_policy(const Study& study);
ConfigSource make_config_source(const Study& study);

/// As above, once it has been told of the configs of the `earlier` trials.
ConfigSource make_config_source(const Study& study, std::span<const TrialRecord> earlier);

/// For a grid: the number of the `earlier` trials' configs, and of those that they have left.
/// Throws InvalidKey if that is over 100,000.
int trials_for_grid(Study study, std::span<const TrialRecord> earlier = {});

std::uint64_t seed_of_trial(const Study& study, int trial);

/// What a trial with this config asks for, its helpers included. `node` only sizes a request
/// without GPUs.
Resources request_for(const Study& study, const Topology& node, const Config& config);

/// What `gpus_parameter` may be: all of few values, and the first and the last of many.
std::vector<Value> possible_gpu_counts(const Study& study);

/// Every request that a trial of this study could make.
std::vector<Resources> possible_requests(const Study& study, const Topology& node);

}  // namespace corral::detail
