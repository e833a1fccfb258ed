#pragma once

#include <memory>
#include <string>
#include <vector>

#include "trainers/attempt.h"

namespace corral::detail {

/// In a rank's log, this comes before the exception that ended its trainable.
inline constexpr std::string_view kThrowMark = "corral: the trainable threw: ";

/// The actor that a trial's ranks are. Its group owns the GPUs; config, seeds and logs come with
/// `run`.
class TrialHost {
 public:
  static constexpr auto interface() {
    return Actor<TrialHost()>("TrialHost")
        .method<&TrialHost::trainables>("trainables")
        .method<&TrialHost::run>("run");
  }

  explicit TrialHost(const Trainables* trainables);

  /// Throws if the program could not load them.
  std::vector<std::string> trainables() const;

  /// Returns when the trainable has, has thrown, or has been told to leave. The rank is not
  /// reusable if the attempt has left a process, which only the group's end sweeps away.
  RankOutcome run(AttemptSpec spec, Handle<ReportService> reports);

 private:
  static RankOutcome outcome_of_current_exception(Failure::Kind kind);

  const Trainables& trainables_;
  RankServices services_;
};

}  // namespace corral::detail
