#pragma once

#include <cstdint>

#include "model/machine.h"

/// Which processes have a context on which GPU, and how much memory each holds. All processes share
/// the table through a file. A row counts only while its owner holds a lock on it, so a process
/// that is killed frees its memory, as on a real GPU.

namespace stand_in {

struct ContextRow {
  int gpu = 0;
  bool has_been_used = false;
  std::uint64_t bytes = 0;
};

struct Usage {
  std::uint64_t bytes = 0;
  unsigned processes = 0;
};

/// Takes a free row for the rest of this process's life.
ContextRow& add_context(const Gpu& gpu);

/// What all contexts hold, with what the machine's file gives to programs outside the test.
Usage usage_of(const Gpu& gpu);

}  // namespace stand_in
