#pragma once

#include <sys/types.h>

#include <functional>

namespace corral::detail {

struct ProcessInfo {
  pid_t pid = 0;
  pid_t session = 0;
};

/// Makes this process adopt its orphaned descendants, so that none can slip away to init.
void become_subreaper();

/// Kills and reaps every child that is `doomed`, then the children adopted from those, until none
/// is left. Only unreaped children are signalled, so a recycled pid is never hit.
void sweep_children(const std::function<bool(const ProcessInfo&)>& doomed);

}  // namespace corral::detail
