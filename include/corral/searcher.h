#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "corral/config.h"

namespace corral {

enum class TrialState : std::uint8_t { pending, running, paused, completed, stopped, failed };

std::string_view to_string(TrialState state);

/// Whether a lower or a higher metric is better.
enum class Mode : std::uint8_t { min, max };

/// What is known of one trial.
struct Observation {
  int trial = 0;
  Config config;

  /// `pending` when it is made, `paused` when a policy holds it, and then how it has finished.
  TrialState state = TrialState::pending;

  /// Its score, turned so that less is better. Infinite if it has no finite one.
  double cost = HUGE_VAL;

  /// How far it has trained, in the study's unit.
  double step = 0;

  /// All that its latest report holds.
  Metrics metrics{};
};

/// Chooses configs. It needs no storage: on a resume it is built anew, and told of every trial.
class Searcher {
 public:
  virtual ~Searcher() = default;

  /// The config for the trial of this number. Nothing if there is none left, which ends the study.
  virtual std::optional<Config> ask(int trial) = 0;

  /// Replaces what it was told of that trial before. After a change of the space, the config may
  /// lie outside it.
  virtual void tell(const Observation& /*observation*/) {}
};

}  // namespace corral
