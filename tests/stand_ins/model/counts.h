#pragma once

#include <cstdint>

/// What a process has asked of its GPUs so far. The stand-in cannot time, but it can count.

namespace stand_in {

enum class Counter : std::uint8_t {
  launches,     ///< Kernels, copies and fills. An operator whose host code is not run counts once.
  collectives,  ///< NCCL's, which are not among the launches.
  waits,        ///< The times that a thread has blocked until a GPU had caught up.
  main_thread_waits,
  pageable_bytes,  ///< Copied between a GPU and host memory that is not pinned.
  uploaded_bytes,  ///< Copied to a GPU from host memory of any kind.
};

void count(Counter counter, std::uint64_t amount = 1);
void count_wait();

/// The launches of the calling thread.
std::uint64_t own_launches();

}  // namespace stand_in

/// For programs to find with dlsym. `counter` is the number of a Counter.
extern "C" std::uint64_t stand_in_count(int counter);
