#pragma once

#include <chrono>

namespace corral {

/// A length of time in seconds. Any std::chrono duration converts to it.
using Duration = std::chrono::duration<double>;

}  // namespace corral
