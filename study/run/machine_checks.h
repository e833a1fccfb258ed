#pragma once

#include <optional>
#include <string>

#include "corral/study.h"
#include "scheduler/topology/topology.h"

/// Tells what the driver's machine lacks from what is wrong with a trial.

namespace corral::detail {

/// Throws MachineFault unless there are descriptors and processes for as many of the study's trials
/// as could run at once. It counts only what corral itself needs for them.
void check_limits(const Study& study, const Nodes& nodes);

/// Call it when an attempt with this many ranks has just failed. Returns what is wrong with the
/// machine that would explain that, if anything is.
std::optional<std::string> find_machine_fault(const Study& study, const Nodes& nodes, int ranks);

}  // namespace corral::detail
