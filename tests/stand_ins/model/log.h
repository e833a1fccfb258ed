#pragma once

#include <sstream>
#include <string>

/// What the stand-in saw, from all processes, in the machine's file plus ".log". Each line is
/// "KIND SESSION PID PROGRAM TEXT". tools/node.cpp reads it.

namespace stand_in {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream joined;
  (joined << ... << parts);
  return joined.str();
}

/// Records a fact that is no fault by itself. Its kind is in lower case.
void note(const char* kind, const std::string& what);

/// Records a fault, and says it on stderr too. Its kind is one of these:
///
///     RACE     two accesses to the same bytes, one of them a write, that nothing orders
///     MISUSE   a call that NCCL's documentation forbids
///     GAP      something that the stand-in cannot play
///     STRAY    a context on a GPU that is not the process's to use
void report(const char* kind, const std::string& what);

/// Reports a GAP for a function that is not played, and returns `status`.
int not_played(const char* function, int status);

}  // namespace stand_in
