#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "corral/config.h"

namespace corral {

/// Where a trial stands. The last three mean that it has finished: `completed` by a stop rule or by
/// its trainable's end, `stopped` by a policy or by the user, and `failed` with no retry left.
enum class TrialState : std::uint8_t { pending, running, paused, completed, stopped, failed };

/// The enumerator's name, as JSON output has it. The text is never freed.
std::string_view to_string(TrialState state);

/// Whether a lower or a higher metric is better.
enum class Mode : std::uint8_t { min, max };

/// What a searcher is told about one trial. In a study with `repeats`, a searcher sees the trials
/// of one config as a single trial, which has the config's number and their mean results.
struct Observation {
  int trial = 0;
  Config config;

  /// `pending` when the trial is made, `paused` when a policy holds it, and at last how it
  /// finished.
  TrialState state = TrialState::pending;

  /// The trial's score, negated if need be so that less is better. Infinite if it has no finite
  /// score.
  double cost = HUGE_VAL;

  /// How far the trial has trained, in the study's unit.
  double step = 0;

  /// Every metric in the trial's latest report, as it was reported.
  Metrics metrics{};

  /// As `cost`, for each of the study's secondary objectives.
  std::vector<double> secondary_costs{};

  /// For each bound in the study's constraints, how far the trial lies beyond it. That is 0 or less
  /// if the trial meets it, and NaN if it has not reported the metric.
  std::vector<double> violations{};
};

/// Chooses each trial's config. It runs in the driver, one call at a time. It needs no storage: on
/// a resume it is built anew, and told of every earlier trial.
class Searcher {
 public:
  virtual ~Searcher() = default;

  /// Returns the config for the trial of this number. Earlier trials may still be running.
  /// Returning nothing says that no config is left, and the study ends once its trials have.
  virtual std::optional<Config> ask(int trial) = 0;

  /// Called when a trial is made, is held, or finishes. Each call replaces the earlier ones about
  /// that trial. After a resume has changed the space, the config may lie outside it.
  virtual void tell(const Observation& /*observation*/) {}
};

}  // namespace corral
