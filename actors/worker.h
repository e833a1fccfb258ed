#pragma once

#include "corral/actors/actor_type.h"

namespace corral::detail {

/// If corral started this process, does the job that it was started for and exits. Otherwise
/// returns at once.
void enter_if_worker(const ActorTypes& types);

/// Throws InvalidInput unless `enter_if_worker` has returned. A program that skipped it would run
/// its own main() again in every helper process.
void require_worker_entry();

}  // namespace corral::detail
