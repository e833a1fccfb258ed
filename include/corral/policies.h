#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "corral/algorithms.h"

/// The policies that come with corral, as the options that a study chooses them by.

namespace corral {

/// Every trial runs to its end.
struct Fifo {};

/// Asynchronous successive halving.
struct Asha {
  /// Rungs lie at this step, and at it times each power of `reduction`.
  double first_rung = 1;

  /// One in this many trials passes a rung.
  double reduction = 4;

  /// Pause trials at a rung and promote the best, rather than stop the others at once.
  bool promote = false;
};

/// Median stopping.
struct Median {
  /// Steps between two checks of a trial.
  double interval = 1;

  /// No trial is stopped before this step.
  double burn_in = 0;

  /// Nor before this many others have come as far as it has.
  int min_trials = 3;
};

/// Population Based Training.
struct Pbt {
  /// Steps between two chances to be replaced.
  double interval = 1;

  /// Nobody is replaced before this step.
  double burn_in = 0;

  /// Have all members wait for each other at every interval.
  bool synchronous = false;

  /// The best and the worst share of the population. Each is rounded up, and they never overlap.
  double donor_fraction = 0.25;
  double replaced_fraction = 0.25;

  /// The chance that a parameter is drawn afresh rather than perturbed.
  double resample_probability = 0.25;

  /// A perturbed number is multiplied by a draw from this.
  Domain factors = Choice{{0.8, 1.2}};

  /// The parameters that change, each with its range or else with that of the space. By default,
  /// all that are not constant.
  std::map<std::string, std::optional<Domain>> mutate{};
};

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

using PolicyChoice = std::variant<Fifo, Asha, Median, Pbt, Replay, Custom<Policy>>;

}  // namespace corral
