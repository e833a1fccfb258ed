#pragma once

#include "study/run/run_study.h"

namespace corral::detail {

/// The observer of `corral::run`: progress on stderr, TensorBoard's files and the study's trackers.
MakeObserver usual_observer(bool quiet);

}  // namespace corral::detail
