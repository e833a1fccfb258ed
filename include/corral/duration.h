#pragma once

#include <chrono>

namespace corral {

/// Any std::chrono duration converts to it.
using Duration = std::chrono::duration<double>;

}  // namespace corral
