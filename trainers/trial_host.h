#pragma once

#include <memory>
#include <string>
#include <vector>

#include "corral/trainers/attempt.h"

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

  /// Returns when the trainable has, or has been told to leave. True if the rank could then serve
  /// another attempt: not if this one has left a process, which only the group's end sweeps away.
  bool run(AttemptSpec spec, Handle<TrialDesk> desk);

 private:
  const Trainables& trainables_;
  RankServices services_;
};

}  // namespace corral::detail
