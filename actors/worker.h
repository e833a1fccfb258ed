#pragma once

#include "corral/detail/actor_type.h"

namespace corral::detail {

/// What a program with a runtime of its own, such as Python, adds to its workers.
struct WorkerHooks {
  /// Runs a rank's life, which it is given, and returns its exit status.
  std::function<int(const std::function<int()>& rank)> around_rank;

  /// If not empty, why ranks must not be forked from the loaded program.
  std::string fork_hazard;
};

/// If corral started this process, does the job that it was started for and exits. Otherwise
/// returns at once.
void enter_if_worker(const ActorTypes& types, const WorkerHooks& hooks = {});

/// Throws InvalidInput unless `enter_if_worker` has returned. A program that skipped it would run
/// its own main() again in every helper process.
void require_worker_entry();

}  // namespace corral::detail
