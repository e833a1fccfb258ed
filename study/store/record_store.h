#pragma once

#include <functional>
#include <vector>

#include "tuning/plan/events.h"

namespace corral::detail {

/// Where a run keeps its records, so that another can go on from them after a kill.
class RecordStore {
 public:
  virtual ~RecordStore() = default;

  /// Calls `take` with each stored report that no restore has undone, oldest first.
  virtual void each_report(const std::function<void(const ReportRecord&)>& take) = 0;

  /// `commit` stores all that has been added, or none of it. `trials` are as the effects left them.
  virtual void add(const Effects& effects, const std::vector<TrialRecord>& trials) = 0;
  virtual void commit() = 0;

  /// Records how the run has ended.
  virtual void end(StudyState state) = 0;
};

}  // namespace corral::detail
