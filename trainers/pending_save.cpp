#include "trainers/pending_save.h"

#include <utility>

namespace corral::detail {

PendingSave::PendingSave(Checkpoint& checkpoint, Endpoint& endpoint)
    : entries_(RawCheckpoint::take_pending(checkpoint)) {
  std::vector<CheckpointPart::Entry> layout;
  for (const auto& [path, entry] : entries_)
    layout.push_back({.path = path, .size_bytes = entry.size_bytes});
  blank_ = make_part(std::move(layout), endpoint);
}

std::size_t PendingSave::snapshot_bytes() const {
  // Less than this is downloaded in about a millisecond.
  constexpr std::size_t kLeastBytes = std::size_t{4} << 20U;
  std::size_t gpu_bytes = 0;
  std::size_t all_bytes = 0;
  for (const auto& [path, entry] : entries_) {
    if (!entry.snapshot) return 0;
    gpu_bytes += entry.gpu_bytes;
    all_bytes += entry.size_bytes;
  }
  return gpu_bytes >= kLeastBytes && gpu_bytes >= all_bytes / 2 ? gpu_bytes : 0;
}

void PendingSave::snapshot() const {
  for (const auto& [path, entry] : entries_) entry.snapshot();
}

void PendingSave::fill() {
  const std::map<std::string, PendingEntry> entries = std::exchange(entries_, {});
  std::exchange(blank_, {}).fill([&](const std::string& path, std::span<std::byte> bytes) {
    entries.at(path).fill(bytes);
  });
}

}  // namespace corral::detail
