#pragma once

#include <string_view>

#include "runtime/environment.h"

namespace corral::detail {

/// The text of sitecustomize.py.
extern const std::string_view kSiteCustomize;

/// Changes the environment of this rank's command, so that PyTorch in it keeps to `gpu_share`.
void cap_gpu_memory_in(Environment& environment, double gpu_share);

}  // namespace corral::detail
