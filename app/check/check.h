#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "corral/run.h"

namespace corral::detail {

struct CheckOptions {
  /// The length of each run, unless the trial or the study's `stop` ends it sooner.
  std::int64_t iterations = 6;

  /// A relative difference up to this is put down to rounding, and is no fault of a restore.
  double tolerance = 1e-6;

  ClusterOptions cluster{};

  /// Print nothing on stderr.
  bool quiet = false;
};

/// A reason why the check fails.
struct CheckProblem {
  enum class Kind : std::uint8_t {
    unbroken,  ///< Even without a restore, the trial fails or reports nothing to compare.
    restore,   ///< It fails or trains differently after a restore into fresh processes.
    clone,     ///< The same, after a restore within its processes, with an unchanged config.
    mutation,  ///< A clone fails with the parameter's new value, or ignores it.
  };

  Kind kind = Kind::unbroken;
  std::string message;  ///< What was seen, and the likely remedy.
  std::optional<std::int64_t> iteration{};
  std::optional<std::string> metric{};
  std::optional<std::string> parameter{};
};

/// What the check saw when a clone was given a new value of one parameter.
struct CheckedMutation {
  enum class Outcome : std::uint8_t {
    applied,  ///< The clone trained differently.
    ignored,  ///< It did not, though a trial that starts with the new value does.
    unknown,  ///< These iterations do not show whether the clone uses the new value.
    failed,
  };

  std::string parameter;
  Value from;
  Value to;
  Outcome outcome = Outcome::unknown;
};

struct CheckResult {
  Config config;
  std::int64_t iterations = 0;      ///< That every unbroken run reached.
  std::int64_t restored_after = 0;  ///< 0 if no restore was tried.
  Metrics noise;  ///< For each metric that varies between unbroken runs, by how much.
  std::vector<CheckedMutation> mutations;
  std::vector<CheckProblem> problems;
  std::vector<std::string> warnings;  ///< What it could not tell, and what the ranks warned of.
  bool interrupted = false;

  bool passed() const { return problems.empty() && !interrupted; }
};

/// Finds out whether the study's first trial trains the same after a restore, and under PBT whether
/// a clone uses each mutated parameter. It works in a temporary folder, which it removes also after
/// SIGINT or SIGTERM. Throws InvalidInput or Infeasible if the study cannot run or be checked.
CheckResult check_study(const Study& study, const CheckOptions& options);

}  // namespace corral::detail
