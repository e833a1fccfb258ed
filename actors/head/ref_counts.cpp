#include "actors/head/ref_counts.h"

#include <algorithm>

#include "runtime/error.h"

namespace corral::detail {

RefId RefCounts::create(PeerId holder) {
  entries_.emplace(++last_, Entry());
  retain(holder, {last_});
  return last_;
}

void RefCounts::retain(PeerId holder, const std::vector<RefId>& refs) {
  count_up(refs);
  for (const RefId ref : refs) ++holdings_[holder][ref];
}

void RefCounts::release(PeerId holder, RefId ref) {
  auto& held = holdings_[holder];
  const auto found = held.find(ref);
  if (found == held.end()) return;
  if (--found->second == 0) held.erase(found);
  count_down({ref});
}

void RefCounts::release_all(PeerId holder) {
  const auto held = holdings_.extract(holder);
  if (!held) return;
  std::vector<RefId> refs;
  for (const auto& [ref, count] : held.mapped()) refs.insert(refs.end(), count, ref);
  count_down(std::move(refs));
}

void RefCounts::set_children(RefId parent, std::vector<RefId> children) {
  const auto found = entries_.find(parent);
  if (found == entries_.end()) return;
  count_up(children);
  count_down(std::exchange(found->second.children, std::move(children)));
}

const std::vector<RefId>& RefCounts::children_of(RefId parent) const {
  return entries_.at(parent).children;
}

void RefCounts::count_up(const std::vector<RefId>& refs) {
  if (!std::ranges::all_of(refs, [&](RefId ref) { return entries_.contains(ref); })) {
    throw Error("an object or actor was freed on its way here, because its sender died");
  }
  for (const RefId ref : refs) ++entries_.at(ref).count;
}

void RefCounts::count_down(std::vector<RefId> refs) {
  // A work list rather than recursion: a chain of objects may be any length.
  while (!refs.empty()) {
    const RefId ref = refs.back();
    refs.pop_back();
    if (--entries_.at(ref).count > 0) continue;
    const Entry freed = std::move(entries_.extract(ref).mapped());
    refs.insert(refs.end(), freed.children.begin(), freed.children.end());
    on_unreferenced_(ref);
  }
}

}  // namespace corral::detail
