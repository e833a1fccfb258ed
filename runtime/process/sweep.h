#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

namespace corral::detail {

struct ProcessInfo {
  pid_t pid = 0;
  pid_t session = 0;
};

bool has_children();

/// The other children of this process's parent, which must have one thread.
std::size_t count_siblings();

/// Makes this process adopt its orphaned descendants, so that none can slip away to init.
void become_subreaper();

/// Tells those of `keepers` that are this process's children to end, and gives them a second. To
/// kill one in mid-sweep would leave its orphans to this process alone, which may be the next to
/// die.
void let_keepers_finish(const std::vector<pid_t>& keepers);

/// Kills and reaps every child that is `doomed`, then the children adopted from those, until none
/// is left. Only unreaped children are signalled, so a recycled pid is never hit.
void sweep_children(const std::function<bool(const ProcessInfo&)>& should_kill);

}  // namespace corral::detail
