#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "corral/algorithms.h"

/// The built-in policies, each as the options by which a study chooses it. A step is an iteration,
/// unless the study has a `unit`. Invalid options make `run` throw InvalidInput.

namespace corral {

/// Every trial runs to its end.
struct Fifo {};

/// Asynchronous successive halving (Li et al. 2020): only the best trials pass each rung.
struct Asha {
  /// The step of the first rung, above 0. Later rungs lie at this times each power of `reduction`.
  double first_rung = 1;

  /// One in this many trials passes a rung. At least 1.1.
  double reduction = 4;

  /// Pause trials at a rung and promote the best, rather than stop the others at once.
  bool promote = false;

  /// Ignore `first_rung`, and choose it from the length of a trial. That is `StopRules::steps` or
  /// `iterations`, or else the length of the first trial to complete.
  bool auto_first_rung = false;
};

/// Median stopping (Golovin et al. 2017): stops a trial whose best score is worse than the median
/// of the other trials' running averages at the same step.
struct Median {
  /// Steps between two checks of a trial.
  double interval = 1;

  /// No trial is stopped before this step.
  double burn_in = 0;

  /// No trial is stopped until this many others have come as far as it has.
  int min_trials = 3;
};

/// Population Based Training (Jaderberg et al. 2017): replaces the worst trials by mutated clones
/// of the best. The population is the study's `trials`.
struct Pbt {
  /// Steps between two chances for a trial to be replaced.
  double interval = 1;

  /// No trial is replaced before this step.
  double burn_in = 0;

  /// Have all members wait for each other at every interval.
  bool synchronous = false;

  /// The best share of the population, from which donors are drawn, and the worst share, which is
  /// replaced. Each is rounded up to whole trials. They may add up to 1 at most.
  double donor_fraction = 0.25;
  double replaced_fraction = 0.25;

  /// The chance that a parameter is drawn afresh rather than perturbed.
  double resample_probability = 0.25;

  /// A perturbed number is multiplied by a factor drawn from this. Factors must be above 0.
  Domain factors = Choice{{0.8, 1.2}};

  /// The parameters that mutate, each with a range of its own, or with nothing to use the space's.
  /// If it is empty, all parameters that are not constants mutate.
  std::map<std::string, std::optional<Domain>> mutate{};
};

/// One entry of a schedule: after `iteration` iterations, training went on with `config`.
struct Stretch {
  std::int64_t iteration = 0;
  int trial = 0;  ///< The trial that trained with this config.
  Config config;
};

/// A plainer name for Stretch.
using ScheduleEntry = Stretch;

/// Trains from scratch by a schedule that PBT has found, such as `BestTrial::schedule`. It must
/// start at iteration 0 and ascend. The study's first trial gets the seed of the schedule's first
/// trial, so a deterministic trainable ends with the same weights.
struct Replay {
  std::vector<Stretch> schedule;
};

/// A study's policy. The default is Fifo.
using PolicyChoice = std::variant<Fifo, Asha, Median, Pbt, Replay, Custom<Policy>>;

}  // namespace corral
