#include "trainers/host_collective.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstring>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "scheduler/placement/ranks.h"

namespace corral::detail {
namespace {

// The arena is a header, a slot for each rank, one more for results, and what `share` adds.
constexpr std::size_t kLargestPageBytes = std::size_t{64} << 10U;
constexpr std::size_t kHeaderBytes = kLargestPageBytes;
constexpr std::size_t kSlotBytes = std::size_t{2} << 20U;

constexpr std::string_view kRemedy =
    "every rank must call report(), and make every exchange, the same number of times and in the "
    "same order; do not put them under 'if (rank == 0)'";

std::size_t grow_arena(const Fd& arena, int ranks) {
  const std::size_t size_bytes = kHeaderBytes + ((ranks + 1) * kSlotBytes);
  resize_shared_memory(arena, size_bytes);
  return size_bytes;
}

// std::atomic::wait uses private futexes, which do not work between processes.
void sleep_while_equal(std::atomic<std::uint32_t>& word, std::uint32_t value) {
  // Spin briefly first: an idle core is slow to wake, and ranks are seldom far apart.
  constexpr std::chrono::microseconds kStayAwake{300};
  for (const TimePoint until = Clock::now() + kStayAwake; Clock::now() < until; ::sched_yield()) {
    if (word != value) return;
  }
  constexpr timespec kLongest{.tv_sec = 0, .tv_nsec = 200'000'000};
  ::syscall(SYS_futex, &word, FUTEX_WAIT, value, &kLongest);
}

void wake_all(std::atomic<std::uint32_t>& word) {
  ::syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX);
}

}  // namespace

/// The start of the arena. Zeroed memory is a valid initial state.
struct HostCollective::Header {
  struct alignas(64) Rank {
    /// Indexed by the round's parity, since a rank may be one round ahead.
    std::array<Operation, 2> operations;
    std::atomic<std::uint64_t> device_operations;
  };

  std::atomic<std::uint32_t> arrived;
  std::atomic<std::uint32_t> round;
  std::array<Rank, kMaxRanks> ranks;
};

HostCollective::HostCollective(const Fd& arena, int rank, int size)
    : rank_(rank),
      size_(size),
      arena_(arena.duplicate()),
      memory_(arena, grow_arena(arena, size), Mapping::Access::write) {
  static_assert(sizeof(Header) <= kHeaderBytes);
}

bool HostCollective::meet(Step step, bool vote, TimePoint deadline) {
  const std::uint32_t round = header().round;
  barrier({.step = step, .vote = vote}, deadline);
  const auto voted = [&](const Header::Rank& rank) { return rank.operations.at(round % 2).vote; };
  return vote || std::ranges::any_of(std::span(header().ranks).first(size_), voted);
}

std::uint32_t HostCollective::barriers() const { return header().round; }

void HostCollective::sum(std::span<float> values, float scale) { sum_in_chunks(values, scale); }

void HostCollective::sum(std::span<double> values, double scale) { sum_in_chunks(values, scale); }

template <class T>
void HostCollective::sum_in_chunks(std::span<T> values, T scale) {
  const Operation operation{Step::sum, static_cast<std::int64_t>(values.size_bytes())};
  if (size_ == 1) {
    throw_if_failed();
    for (T& value : values) value *= scale;
    return;
  }
  T* const result = slot<T>(size_);
  while (!values.empty()) {
    // Each rank sums one stripe for everyone, so it copies only the other stripes out and back.
    const std::size_t count = std::min(values.size(), kSlotBytes / sizeof(T));
    const std::size_t first = count * rank_ / size_;
    const std::size_t last = count * (rank_ + 1) / size_;
    const auto copy_other_stripes = [&](const T* from, T* to) {
      std::copy(from, from + first, to);
      std::copy(from + last, from + count, to + last);
    };
    T* const own = values.data();
    const auto terms_of = [&](int rank) -> const T* { return rank == rank_ ? own : slot<T>(rank); };
    copy_other_stripes(own, slot<T>(rank_));
    barrier(operation);
    const T* total = terms_of(0);
    for (int rank = 1; rank < size_ - 1; ++rank, total = result)
      std::transform(total + first, total + last, terms_of(rank) + first, result + first,
                     std::plus());
    const T* const final_terms = terms_of(size_ - 1);
    for (std::size_t i = first; i < last; ++i)
      own[i] = result[i] = (total[i] + final_terms[i]) * scale;
    barrier(operation);
    copy_other_stripes(result, own);
    values = values.subspan(count);
  }
}

void HostCollective::sum_shared(std::span<float> of_all_ranks, float scale) {
  const std::size_t count = of_all_ranks.size() / size_;
  const Operation operation{Step::sum, static_cast<std::int64_t>(count * sizeof(float))};
  const std::size_t last = count * (rank_ + 1) / size_;
  barrier(operation);
  std::array<float, 2048> block{};  // Small enough to stay in the L1 cache.
  for (std::size_t first = count * rank_ / size_; first < last; first += block.size()) {
    const std::span<float> total = std::span(block).first(std::min(block.size(), last - first));
    const auto values_of = [&](int rank) {
      return of_all_ranks.subspan((rank * count) + first, total.size());
    };
    std::ranges::copy(values_of(0), total.begin());
    for (int rank = 1; rank < size_; ++rank)
      std::ranges::transform(total, values_of(rank), total.begin(), std::plus());
    for (int rank = 0; rank < size_; ++rank)
      std::ranges::transform(total, values_of(rank).begin(),
                             [scale](float sum) { return sum * scale; });
  }
  barrier(operation);
}

void HostCollective::broadcast(std::span<std::byte> bytes) {
  const Operation operation{Step::broadcast, std::ssize(bytes)};
  while (!bytes.empty()) {
    const std::size_t count = std::min(bytes.size(), kSlotBytes);
    if (rank_ == 0) std::memcpy(slot<std::byte>(0), bytes.data(), count);
    barrier(operation);
    if (rank_ != 0) std::memcpy(bytes.data(), slot<std::byte>(0), count);
    barrier(operation);
    bytes = bytes.subspan(count);
  }
}

std::shared_ptr<Mapping> HostCollective::share(std::size_t size_bytes) {
  const Operation operation{Step::share, static_cast<std::int64_t>(size_bytes)};
  const std::size_t offset = memory_.bytes().size() + shared_bytes_;
  shared_bytes_ += size_bytes + (-size_bytes % kLargestPageBytes);
  most_shared_bytes_ = std::max(most_shared_bytes_, shared_bytes_);
  barrier(operation);  // Wait first: a rank that is still starting would shrink the arena again.
  resize_shared_memory(arena_, memory_.bytes().size() + most_shared_bytes_);
  return std::make_shared<Mapping>(arena_, size_bytes, Mapping::Access::write, offset);
}

void HostCollective::fail(std::string cause) {
  std::call_once(failing_, [&] { failure_ = std::move(cause); });
  failed_ = true;
  wake_all(header().round);
}

void HostCollective::throw_if_failed() const {
  if (failed_) throw Error(failure_);
}

void HostCollective::count_device_operation() { ++header().ranks.at(rank_).device_operations; }

void HostCollective::barrier(Operation operation, TimePoint deadline) {
  throw_if_failed();
  if (size_ == 1) return;
  operation.reports = reports_;
  Header& shared = header();
  const std::uint32_t round = shared.round;
  shared.ranks.at(rank_).operations.at(round % 2) = operation;
  if (++shared.arrived == static_cast<std::uint32_t>(size_)) {
    shared.arrived = 0;
    ++shared.round;
    wake_all(shared.round);
  }
  while (shared.round == round) {
    sleep_while_equal(shared.round, round);
    throw_if_failed();
    check_device_operations(operation, round);
    if (shared.round == round && Clock::now() > deadline) {
      throw Error(
          fmt::format("rank {} {}, and the others have not come; {}. If they are only slow, raise "
                      "CORRAL_FIRST_REPORT_TIMEOUT",
                      rank_, describe(operation), kRemedy));
    }
  }
  const Operation expected = shared.ranks[0].operations.at(round % 2);
  for (int other = 1; other < size_; ++other) {
    const Operation theirs = shared.ranks.at(other).operations.at(round % 2);
    if (theirs.step == expected.step && theirs.size_bytes == expected.size_bytes &&
        theirs.reports == expected.reports)
      continue;
    throw Error(fmt::format("the ranks are out of step: rank 0 {}, while rank {} {}; {}",
                            describe(expected), other, describe(theirs), kRemedy));
  }
}

void HostCollective::check_device_operations(Operation operation, std::uint32_t round) const {
  const Header& shared = header();
  for (int other = 0; other < size_; ++other) {
    if (shared.ranks.at(other).device_operations <= shared.ranks.at(rank_).device_operations)
      continue;
    // The other rank has passed this barrier, so it may be ahead.
    if (shared.round != round) return;
    throw Error(
        fmt::format("the ranks are out of step: rank {} {}, while rank {} exchanges tensors; {}",
                    rank_, describe(operation), other, kRemedy));
  }
}

template <class T>
T* HostCollective::slot(int index) const {
  return reinterpret_cast<T*>(memory_.bytes().data() + kHeaderBytes + (index * kSlotBytes));
}

HostCollective::Header& HostCollective::header() const {
  return *reinterpret_cast<Header*>(memory_.bytes().data());
}

std::string HostCollective::describe(Operation operation) {
  if (operation.step == Step::report)
    return fmt::format("makes report number {}", operation.reports + 1);
  if (operation.step == Step::finish)
    return fmt::format("has returned after {}", count_of(operation.reports, "report"));
  const std::string after = "after " + count_of(operation.reports, "report");
  if (operation.step == Step::poll) return "asks whether to stop or restore, " + after;
  if (operation.step == Step::backward) return "ends a backward pass " + after;
  const char* verb = operation.step == Step::share ? "shares" : "broadcasts";
  if (operation.step == Step::sum) verb = "averages";
  return fmt::format("{} {} {}", verb, format_bytes(operation.size_bytes), after);
}

}  // namespace corral::detail
