#include "scheduler/topology/cgroup.h"

#include <algorithm>

#include "runtime/files.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

/// The number that is word `index` of a file. "max" and -1, which mean no limit, give nothing.
std::optional<std::uint64_t> number_in(const std::filesystem::path& file, std::size_t index = 0) {
  const std::string text = try_read_file(file).value_or("");
  const std::vector<std::string_view> words = split_words(text);
  return index < words.size() ? parse_number<std::uint64_t>(words[index]) : std::nullopt;
}

template <class T>
void tighten(std::optional<T>& limit, std::optional<T> other) {
  if (other) limit = std::min(limit.value_or(*other), *other);
}

std::optional<int> cpus_for(std::optional<std::uint64_t> quota,
                            std::optional<std::uint64_t> period) {
  if (!quota || !period || *period == 0) return std::nullopt;
  return static_cast<int>(std::max<std::uint64_t>(1, (*quota + *period - 1) / *period));
}

void tighten_by(const std::filesystem::path& group, CgroupLimits& limits) {
  tighten(limits.cpus, cpus_for(number_in(group / "cpu.max"), number_in(group / "cpu.max", 1)));
  tighten(limits.cpus,
          cpus_for(number_in(group / "cpu.cfs_quota_us"), number_in(group / "cpu.cfs_period_us")));
  tighten(limits.memory_bytes, number_in(group / "memory.max"));
  tighten(limits.memory_bytes, number_in(group / "memory.limit_in_bytes"));
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::filesystem::path& root) {
  CgroupLimits limits;
  const std::string memberships = try_read_file(root / "proc/self/cgroup").value_or("");
  for (const std::string_view line : split(memberships, '\n')) {
    // "id:controllers:path". Version 2 names no controllers.
    const std::vector<std::string_view> fields = split(line, ':');
    if (fields.size() < 3) continue;
    const std::filesystem::path path = line.substr(fields[0].size() + fields[1].size() + 2);
    // A container mounts its own group as the top, so the folders below it may not exist.
    std::filesystem::path group = root / "sys/fs/cgroup" / fields[1];
    tighten_by(group, limits);
    for (const std::filesystem::path& step : path.relative_path())
      tighten_by(group /= step, limits);
  }
  return limits;
}

}  // namespace corral::detail
