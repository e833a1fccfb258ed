#pragma once

#include <memory>
#include <string>
#include <vector>

#include "trainers/attempt.h"

namespace corral::detail {

/// In a rank's log, this comes before the exception that ended its trainable.
inline constexpr std::string_view kThrowMark = "corral: the trainable threw: ";

/// The actor that each rank of a trial runs. Its group holds the GPUs and can serve several
/// attempts, so the config, seed and log folder are arguments of `run`.
class TrialHost {
 public:
  static constexpr auto interface() {
    return Actor<TrialHost()>("TrialHost")
        .method<&TrialHost::trainables>("trainables")
        .method<&TrialHost::run>("run");
  }

  explicit TrialHost(const Trainables* trainables);

  /// The names of the program's trainables. Throws Error if the program could not load them.
  std::vector<std::string> trainables() const;

  /// Runs one attempt, until the trainable returns, throws or is told to leave. The rank is not
  /// reusable if the attempt left a process behind, since only ending the group kills that.
  RankOutcome run(AttemptSpec spec, Handle<ReportService> reports);

 private:
  static RankOutcome outcome_of_current_exception(Failure::Kind kind);

  const Trainables& trainables_;
  RankServices services_;
};

}  // namespace corral::detail
