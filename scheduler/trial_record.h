#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "corral/runtime/config.h"

namespace corral {

enum class TrialState : std::uint8_t { pending, running, paused, completed, stopped, failed };

std::string_view to_string(TrialState state);

/// Whether a lower or a higher metric is better.
enum class Mode : std::uint8_t { min, max };

namespace detail {

/// A checkpoint, and the report that its state earned.
struct SavePoint {
  int trial = 0;  ///< Who saved it. A fresh clone holds its donor's.
  std::int64_t iteration = 0;
  Config config;
  Metrics metrics;
};

/// All that is known about one trial.
struct TrialRecord {
  int id = 0;
  TrialState state = TrialState::pending;
  Config config;
  Metrics metrics;  ///< The latest report. Empty from a clone until its next.
  std::int64_t iterations = 0;
  int attempts = 0;  ///< Times that it has been placed.
  int failures = 0;  ///< Those that counted against `max_failures`.
  int clones = 0;    ///< Times that it has taken over another trial's state.
  std::vector<int> gpus;
  std::string waiting_for;
  std::optional<std::string> error;
  std::optional<SavePoint> saved;

  bool finished() const { return state >= TrialState::completed; }
};

/// What a study optimises.
struct Objective {
  std::string metric;
  Mode mode = Mode::min;

  /// The metric, negated if need be so that less is better. A missing, NaN or infinite one gives
  /// +infinity, and so ranks last everywhere.
  double cost(const Metrics& metrics) const;

  /// The trial whose latest report is best, leaving out failed ones. Null if none has a score.
  const TrialRecord* best(std::span<const TrialRecord> trials) const;
};

}  // namespace detail
}  // namespace corral
