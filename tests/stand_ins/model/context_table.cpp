#include "model/context_table.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <span>

#include "model/log.h"

namespace stand_in {
namespace {

constexpr std::size_t kRows = 4096;
constexpr std::uint64_t kBytesOfAContext = std::uint64_t{500} << 20U;

struct Table {
  int file;
  std::span<ContextRow> rows;
};

const Table& table() {
  static const Table mapped = [] {
    constexpr std::size_t kBytes = kRows * sizeof(ContextRow);
    const int file =
        ::open((machine_file() + ".contexts").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (::ftruncate(file, kBytes) != 0) {
      report("GAP", "the table of contexts cannot be made beside " + machine_file());
      std::abort();
    }
    void* memory = ::mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return Table{file, {static_cast<ContextRow*>(memory), kRows}};
  }();
  return mapped;
}

struct flock lock_on(std::size_t row) {
  return {.l_type = F_WRLCK, .l_start = static_cast<off_t>(row), .l_len = 1};
}

/// F_OFD_GETLK, unlike F_GETLK, also sees this process's own locks.
bool is_live(std::size_t row) {
  struct flock lock = lock_on(row);
  return table().rows[row].has_been_used && ::fcntl(table().file, F_OFD_GETLK, &lock) == 0 &&
         lock.l_type != F_UNLCK;
}

}  // namespace

ContextRow& add_context(const Gpu& gpu) {
  for (std::size_t row = 0; row < kRows; ++row) {
    struct flock lock = lock_on(row);
    if (!is_live(row) && ::fcntl(table().file, F_SETLK, &lock) == 0)
      return table().rows[row] = {gpu.number, true, kBytesOfAContext};
  }
  report("GAP", text("more than ", kRows, " contexts are open"));
  std::abort();
}

Usage usage_of(const Gpu& gpu) {
  Usage usage{static_cast<std::uint64_t>(gpu.used_mib) << 20U,
              static_cast<unsigned>(gpu.processes)};
  for (std::size_t row = 0; row < kRows; ++row) {
    if (table().rows[row].gpu != gpu.number || !is_live(row)) continue;
    usage.bytes += table().rows[row].bytes;
    ++usage.processes;
  }
  return usage;
}

}  // namespace stand_in
