#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "corral/study.h"
#include "scheduler/topology/topology.h"

namespace corral::detail {

/// What NVIDIA's guide advises for NCCL.
inline constexpr std::uint64_t kLeastDevShmBytes = std::uint64_t{1} << 30U;

/// Nothing unless /dev/shm is too small for NCCL.
std::optional<std::string> dev_shm_warning(const Topology& node);

/// What both a run and a dry run say before they place anything.
std::vector<std::string> warnings_about(const Study& study, const Nodes& nodes);

}  // namespace corral::detail
