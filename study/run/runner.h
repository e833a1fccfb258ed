#pragma once

#include <vector>

#include "study/run/executor.h"
#include "study/run/run_observer.h"
#include "study/store/record_store.h"
#include "tuning/plan/plan.h"

namespace corral::detail {

/// A study's main loop. It gives the executor's events to the Plan, and the Plan's effects first to
/// the store and then to the executor. It decides nothing, and acts on nothing until it is stored.
class Runner {
 public:
  Runner(Plan& plan, Executor& executor, RecordStore& store, RunObserver& observer)
      : plan_(plan), executor_(executor), store_(store), observer_(observer) {}

  /// Returns when the study has ended or wound up. Throws what any of the four parts throws.
  void run(bool retry_failed);

 private:
  void handle(const Event& event);
  void record(Effects effects);
  void commit();

  Plan& plan_;
  Executor& executor_;
  RecordStore& store_;
  RunObserver& observer_;
  std::vector<Effects> uncommitted_;
};

}  // namespace corral::detail
