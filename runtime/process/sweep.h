#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

#include "runtime/clock.h"

namespace corral::detail {

struct ProcessInfo {
  pid_t pid = 0;
  pid_t session = 0;
  bool is_stopped = false;  ///< By a signal.
};

/// Returns false if the child could not be reaped by the deadline.
bool reap_by(pid_t child, TimePoint deadline);

bool has_children();

std::vector<ProcessInfo> stopped_processes();
std::vector<pid_t> descendants_of(pid_t ancestor);

/// The other children of this process's parent, which must have one thread.
std::size_t count_siblings();

/// Makes this process adopt its orphaned descendants, so that none can slip away to init.
void become_subreaper();

/// Tells those of `keepers` that are this process's children to end, and gives them a second. To
/// kill one in mid-sweep would leave its orphans to this process alone, which may be the next to
/// die.
void let_keepers_finish(const std::vector<pid_t>& keepers);

/// Kills and reaps every child that it `should_kill`, then the children adopted from those, until
/// none is left or the deadline has passed. Returns those that are left, as a process may be that
/// is stuck in a GPU's driver. Only unreaped children are signalled, so a recycled pid is never
/// hit.
std::vector<ProcessInfo> sweep_children(const std::function<bool(const ProcessInfo&)>& should_kill,
                                        TimePoint deadline);

/// Whether any of the processes is in the session of this keeper.
bool includes_group_of(const std::vector<ProcessInfo>& processes, pid_t keeper);

}  // namespace corral::detail
