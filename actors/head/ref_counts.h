#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "actors/protocol/messages.h"

namespace corral::detail {

/// Counts who holds each group and buffer. Holdings are kept by peer, so that a peer's death
/// releases exactly what it had.
class RefCounts {
 public:
  /// The holder of what the head itself keeps alive.
  static constexpr PeerId kHead = 0;

  explicit RefCounts(std::function<void(RefId)> on_unreferenced)
      : on_unreferenced_(std::move(on_unreferenced)) {}

  RefId create(PeerId holder);

  /// Throws Error, and retains nothing, if any of them has been freed.
  void retain(PeerId holder, const std::vector<RefId>& refs);
  void release(PeerId holder, RefId ref);
  void release_all(PeerId holder);

  bool is_held(RefId ref) const { return entries_.contains(ref); }

  /// Makes `parent` hold `children`, in place of those it held.
  void set_children(RefId parent, std::vector<RefId> children);
  const std::vector<RefId>& children_of(RefId parent) const;

 private:
  struct Entry {
    std::int64_t count = 0;
    std::vector<RefId> children;
  };

  void count_up(const std::vector<RefId>& refs);
  void count_down(std::vector<RefId> refs);

  std::function<void(RefId)> on_unreferenced_;
  RefId last_ = 0;
  std::unordered_map<RefId, Entry> entries_;
  std::map<PeerId, std::unordered_map<RefId, std::int64_t>> holdings_;
};

}  // namespace corral::detail
