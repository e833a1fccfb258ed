#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace corral::detail {

struct CgroupLimits {
  std::optional<int> cpus;  ///< The quota, rounded up.
  std::optional<std::uint64_t> memory_bytes;
};

/// The tightest limits on this process's cgroups and their ancestors, under version 1 or 2.
/// `root` is where /proc and /sys are found.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root = "/");

}  // namespace corral::detail
