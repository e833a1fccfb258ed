#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/environment.h"

/// The stand-in node from outside: how to put a process on it, and what it saw.

namespace stand_in {

/// The variables that put a process, and all that it starts, on the machine that this file
/// describes. `libraries` is the folder of the stand-ins.
corral::detail::Environment variables_for(const std::filesystem::path& machine,
                                          const std::filesystem::path& libraries);

struct Findings {
  std::vector<std::string> faults;  ///< Each begins with its kind; see model/log.h.
  int contexts = 0;
  int nccl_ranks = 0;
};

/// Reads the log that lies beside the machine's file.
Findings findings_on(const std::filesystem::path& machine);

}  // namespace stand_in
