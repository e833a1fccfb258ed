#pragma once

#include <nanobind/nanobind.h>

#include "corral/algorithms.h"
#include "corral/detail/actor_type.h"

/// The parts of the module corral._core. Studies, configs and results cross it as JSON.

namespace corral::python {

void bind_actors(nanobind::module_& module);
void bind_algorithms(nanobind::module_& module);
void bind_driver(nanobind::module_& module);
void bind_worker(nanobind::module_& module);

/// Runs this process as the launcher or as a rank, and never returns. `finish` is called when a
/// rank ends, and returns whether the interpreter must be finalised.
[[noreturn]] void serve_ranks(const detail::ActorTypes& types, const std::function<bool()>& finish,
                              const std::string& fork_hazard);

/// The user's searchers and policies, by name, and a way to find those that a study names by file.
/// The result may be used and destroyed without the GIL.
Algorithms algorithms_from(const nanobind::dict& objects);

}  // namespace corral::python
