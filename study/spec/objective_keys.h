#pragma once

#include "corral/study.h"
#include "study/spec/keys.h"

namespace corral::detail {

/// The keys that say how a study's trials are scored and ranked.
Keys objective_keys(Study& study);

/// Throws InvalidKey unless those keys' values are sound.
void validate_objectives(const Study& study);

}  // namespace corral::detail
