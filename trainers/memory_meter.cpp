#include "trainers/memory_meter.h"

#include <unistd.h>

#include <algorithm>

#include <fmt/core.h>

#include "runtime/files.h"
#include "runtime/process/sweep.h"
#include "runtime/text.h"
#include "scheduler/placement/gpu_share.h"

namespace corral::detail {
namespace {

/// A reading of host memory walks the page tables, so readings take at most this part of the time.
constexpr double kShareOfTime = 0.05;

/// The process's part of the memory that no file backs. Files' pages are shared between trials, and
/// the kernel can drop them.
std::uint64_t own_bytes_of(pid_t process) {
  const std::string text =
      try_read_file(fmt::format("/proc/{}/smaps_rollup", process)).value_or("");
  std::uint64_t kib = 0;
  for (const std::string_view line : split(text, '\n')) {
    const std::vector<std::string_view> words = split_words(line);
    if (words.size() > 1 && (words[0] == "Pss_Anon:" || words[0] == "Pss_Shmem:"))
      kib += parse_number<std::uint64_t>(words[1]).value_or(0);
  }
  return kib << 10U;
}

/// A share's cap leaves kContextBytes for the context, so a smaller context must count as that
/// large, or the cap would be below what the allocator needs.
std::uint64_t with_usual_context(std::uint64_t used_bytes, std::optional<AllocatorUse> allocator) {
  if (!allocator) return used_bytes + (kContextBytes / 2);
  const std::uint64_t others = used_bytes - std::min(used_bytes, allocator->reserved_bytes);
  return allocator->peak_bytes + std::max(others, kContextBytes);
}

}  // namespace

MemoryMeter::MemoryMeter(const Placement& placement)
    : gpu_(placement.gpus.at(0)),
      simulated_(placement.simulated),
      nvml_(simulated_ ? std::nullopt : Nvml::if_usable()) {}

void MemoryMeter::read(std::optional<AllocatorUse> allocator) {
  if (const auto used_bytes = nvml_ ? nvml_->used_bytes(gpu_) : std::nullopt) {
    peak_.cover({.gpu_bytes = with_usual_context(*used_bytes, allocator)});
    has_gpu_reading_ = true;
  }
  const TimePoint began = Clock::now();
  if (began < next_host_reading_) return;
  std::uint64_t host_bytes = 0;
  for (const pid_t process : descendants_of(::getppid())) host_bytes += own_bytes_of(process);
  peak_.cover({.host_bytes = host_bytes});
  next_host_reading_ = deadline_after((Clock::now() - began) / kShareOfTime);
}

std::optional<Footprint> MemoryMeter::footprint() const {
  return has_gpu_reading_ || simulated_ ? std::optional(peak_) : std::nullopt;
}

}  // namespace corral::detail
