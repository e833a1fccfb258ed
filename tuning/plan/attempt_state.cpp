#include "tuning/plan/attempt_state.h"

#include <algorithm>
#include <array>

namespace corral::detail {

bool AttemptState::take_step(const std::type_info& step) {
  using enum Phase;
  struct Transition {
    Phase from;
    const std::type_info* step;
    Phase to;
  };
  static constexpr auto kTransitions = std::to_array<Transition>({
      {loading, &typeid(action::Load), loading},
      {loading, &typeid(action::Start), requested},
      {requested, &typeid(event::Waiting), requested},
      {requested, &typeid(event::Placed), training},
      {requested, &typeid(action::Shrink), requested},
      {requested, &typeid(action::Kill), withdrawn},
      {withdrawn, &typeid(event::Placed), killed},
      {training, &typeid(event::Reported), reported},
      {training, &typeid(event::Returned), reported},
      {training, &typeid(action::Terminate), leaving},
      {training, &typeid(action::Kill), killed},
      {reported, &typeid(action::Shrink), reported},
      {reported, &typeid(action::Continue), training},
      {reported, &typeid(WentOn), training},
      {reported, &typeid(action::Save), saving},
      {reported, &typeid(Hold), held},
      {reported, &typeid(action::Load), restoring},
      {reported, &typeid(action::Leave), leaving},
      {reported, &typeid(action::Kill), killed},
      {saving, &typeid(event::Saved), reported},
      {saving, &typeid(action::Kill), killed},
      {held, &typeid(action::Continue), training},
      {held, &typeid(action::Load), restoring},
      {held, &typeid(action::Restore), training},  // All of its checkpoints have been lost.
      {held, &typeid(action::Leave), leaving},
      {restoring, &typeid(action::Load), restoring},
      {restoring, &typeid(action::Restore), training},
      {restoring, &typeid(action::Leave), leaving},
  });
  if (step == typeid(event::Exited) || step == typeid(event::Recalled)) return true;
  const auto* found = std::ranges::find_if(
      kTransitions, [&](const Transition& row) { return row.from == phase && *row.step == step; });
  if (found == kTransitions.end()) return false;
  phase = found->to;
  return true;
}

}  // namespace corral::detail
