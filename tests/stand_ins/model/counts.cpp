#include "model/counts.h"

#include <unistd.h>

#include <array>
#include <atomic>

namespace stand_in {
namespace {

std::array<std::atomic<std::uint64_t>, static_cast<std::size_t>(Counter::uploaded_bytes) + 1>
    totals;
thread_local std::uint64_t thread_launches = 0;

}  // namespace

void count(Counter counter, std::uint64_t amount) {
  totals.at(static_cast<std::size_t>(counter)) += amount;
  if (counter == Counter::launches) thread_launches += amount;
}

void count_wait() {
  count(Counter::waits);
  if (::gettid() == ::getpid()) count(Counter::main_thread_waits);
}

std::uint64_t own_launches() { return thread_launches; }

}  // namespace stand_in

std::uint64_t stand_in_count(int counter) { return stand_in::totals.at(counter); }
