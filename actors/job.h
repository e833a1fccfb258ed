#pragma once

#include "runtime/process/job.h"

/// The batch job that this process is in, for the layers above.

namespace corral::detail {

/// Says that the job is about to end, and who ends it.
inline constexpr const char* kJobWarning = "Slurm is about to end the job";

}  // namespace corral::detail
