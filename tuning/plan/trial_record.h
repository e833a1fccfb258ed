#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "corral/config.h"
#include "corral/study.h"
#include "runtime/clock.h"
#include "tuning/search/cost.h"

namespace corral::detail {

/// Names the state that one report of one trial left.
struct CheckpointId {
  int trial = 0;
  int exploit = 0;  ///< As in TrainingState. A clone may pass an iteration more than once.
  std::int64_t iteration = 0;

  /// Tells the state that the trainable left at its return from a checkpoint of its last report.
  /// If that report has no checkpoint, the final state takes the report's id, and this is false.
  bool after_report = false;

  auto operator<=>(const CheckpointId&) const = default;
};

/// What one of a trial's own reports scored, and which report that was.
struct Score {
  int exploit = 0;
  std::int64_t iteration = 0;
  double step = 0;
  double cost = 0;
  Metrics values{};  ///< In a peak, `Objective::latest_values` as they were then.
};

/// How far a trial's training has come: all that goes back when a checkpoint is restored.
struct TrainingState {
  /// The number of the latest exploit that replaced its state, or 0. With `iterations` after it,
  /// this orders a trial's reports.
  int exploit = 0;
  std::int64_t iterations = 0;
  Config config;
  Metrics metrics;            ///< The latest report. Empty from a clone until its next.
  double step = 0;            ///< In the study's unit.
  std::optional<Score> last;  ///< Its latest report that has the metric.
  std::optional<Score> peak;  ///< Its best finite report.
  std::optional<Score> gain;  ///< The last that improved by enough to end a plateau.

  /// The latest values of the metrics that `Objective::remember` keeps. Entry N has each one's
  /// value N reports of it ago.
  std::vector<Metrics> recent{};
};

/// A checkpoint that a trial can go back to.
struct CheckpointRecord {
  enum class Place : std::uint8_t {
    memory,
    writing,  ///< On its way to the disk.
    disk,
    nowhere,  ///< The trainable had no state, so the record is all there is.
  };

  CheckpointId checkpoint;  ///< For a new clone, this is the id of the donor's checkpoint.
  TrainingState state;
  Place place = Place::memory;

  /// It is a clone's, of an open round (see OpenRound). Until the round is closed it is kept, but
  /// does not count as durable.
  bool provisional = false;

  bool inherited() const { return checkpoint.exploit != state.exploit; }
  bool durable() const { return place >= Place::disk && !provisional; }
};

struct Failure {
  enum class Kind : std::uint8_t {
    ordinary,       ///< Costs one of the trial's retries.
    hardware,       ///< A GPU was found at fault: the trial runs again for free.
    node_lost,      ///< It runs again for free too.
    machine,        ///< The machine let it down in some other way. That is free as well.
    final,          ///< Another try could not help.
    out_of_memory,  ///< As `final`, and the config is to blame.
  };

  std::string message;
  Kind kind = Kind::ordinary;
  bool hints_at_gpu = false;  ///< Its last words blame the GPU, though nothing has confirmed that.
};

/// All that is known about one trial.
struct TrialRecord : TrainingState {
  int id = 0;
  TrialState state = TrialState::pending;
  int attempts = 0;      ///< Times that it has been placed.
  int failures = 0;      ///< Those that counted against `max_failures`.
  int free_retries = 0;  ///< Given in this run, for proven or suspected GPU faults.
  Seconds run_time{};
  std::vector<int> gpus;
  double gpu_share = 1;
  std::string node;
  std::string waiting_for;  ///< Follows "it", as in "needs 2 GPUs, and 1 of 8 is free".
  std::optional<Failure> failure;
  double cleared = 0;  ///< The furthest step that it was allowed past. A restore keeps this.
  bool held = false;   ///< It waits for the policy to wake it.
  /// The user has carried it on after it had finished, so the policy has no say in it any more.
  bool extended = false;
  std::vector<CheckpointRecord> checkpoints;  ///< Oldest first.

  /// The config that its first exploit replaced. It gets that back if it has to start over.
  std::optional<Config> first_config;

  /// The state that it takes once its last checkpoint is on the disk. Until then a kill would lose
  /// that checkpoint, so the store must not call the trial finished.
  std::optional<TrialState> closing_as;

  bool finished() const { return state >= TrialState::completed; }
  bool out_of_memory() const { return failure && failure->kind == Failure::Kind::out_of_memory; }
  CheckpointId position() const { return {id, exploit, iterations}; }

  /// Its latest checkpoint, if it has not trained since.
  const CheckpointRecord* current_checkpoint() const;

  /// The checkpoint of one of its own reports, or null. For its last report that is the final
  /// state, once it has one.
  const CheckpointRecord* checkpoint_of(const Score& report) const;
};

/// What the store holds of earlier runs. Every checkpoint in it is durable.
struct Records {
  std::vector<TrialRecord> trials;
};

}  // namespace corral::detail
