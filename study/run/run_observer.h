#pragma once

#include <optional>
#include <string>

#include "tuning/plan/events.h"

namespace corral::detail {

/// Watches a run, to show or export it. All calls come on the run's thread, and one that throws
/// ends the run.
class RunObserver {
 public:
  virtual ~RunObserver() = default;

  /// The Plan has just handled the event, with these effects.
  virtual void happened(const Event& /*event*/, const Effects& /*effects*/) {}

  /// A warning about one trial, or else about the run. One about the run may come many times.
  virtual void warn(const std::string& /*warning*/, std::optional<int> /*trial*/) {}

  /// Called after each batch of events, so about twenty times a second or more.
  virtual void refresh() {}

  /// The run has ended, and its records are complete.
  virtual void ended() {}
};

}  // namespace corral::detail
