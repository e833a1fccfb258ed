#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "corral/cluster.h"

namespace corral::detail {

struct Finding {
  enum class Level : std::uint8_t { ok, warning, problem };

  std::string check;
  Level level = Level::ok;
  std::string detail;
  std::string remedy;  ///< Empty if all is well.
};

/// Checks this machine: driver, CUDA runtime, visibility, NCCL, /dev/shm and limits.
std::vector<Finding> examine_machine(const ClusterOptions& options);

}  // namespace corral::detail
