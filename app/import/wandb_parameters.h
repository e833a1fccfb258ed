#pragma once

#include "study/spec/setting.h"

namespace corral::detail {

/// The `space` of a study file, for the `parameters` of a W&B sweep.
Value space_of_sweep(const Setting& parameters);

}  // namespace corral::detail
