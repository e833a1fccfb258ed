#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "runtime/shared_memory.h"

namespace corral::detail {

/// Collectives among one group's ranks, through shared memory. Ranks may outnumber cores, so they
/// sleep on a futex after a brief spin. Only one thread of a rank may use it at a time.
///
/// Every operation checks that all ranks are making the same one, and otherwise throws on all of
/// them. It does not detect a dead rank: the keeper process then ends the whole group.
class HostCollective {
 public:
  enum class Step : std::uint8_t { report, finish, sum, broadcast, share, poll, backward };

  HostCollective(const Fd& arena, int rank, int size);

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Sets the number of reports that this rank has made. Operations compare it across ranks, and
  /// errors quote it.
  void set_reports(std::int64_t reports) { reports_ = reports; }

  /// Waits for all ranks to come to the same `step`, and returns whether any has voted. Throws
  /// Error if they have not come by the deadline.
  bool meet(Step step, bool vote = false, TimePoint deadline = kNever);

  /// Replaces `values` with their sum over the ranks, times `scale`. Each element is summed once,
  /// in rank order, so all ranks get the same bits.
  void sum(std::span<float> values, float scale = 1);
  void sum(std::span<double> values, double scale = 1);

  /// As `sum`, with no copies, for values that lie rank after rank in memory from `share`.
  void sum_shared(std::span<float> of_all_ranks, float scale);

  /// Gives every rank the bytes of rank 0.
  void broadcast(std::span<std::byte> bytes);

  /// Whether `holds` is true on any rank.
  bool any(bool holds) { return meet(Step::poll, holds); }

  /// How often the ranks have waited for each other.
  std::uint32_t barriers() const;

  /// Maps memory that all ranks can write, with unspecified contents. After `reuse_shared`, later
  /// calls hand out the same memory again.
  std::shared_ptr<Mapping> share(std::size_t size_bytes);
  void reuse_shared() { shared_bytes_ = 0; }

  /// Makes this rank's current and later operations throw. Any thread may call it. Only the first
  /// cause is kept.
  void fail(std::string cause);
  void throw_if_failed() const;

  /// Counts a collective that goes through the GPUs, so that a rank stuck in one is noticed.
  void count_device_operation();

 private:
  struct Header;
  struct Operation {
    Step step;
    std::int64_t size_bytes = 0;
    std::int64_t reports = 0;  ///< The rank's reports so far. `barrier` fills it in.
    bool vote = false;
  };

  template <class T>
  void sum_in_chunks(std::span<T> values, T scale);
  template <class T>
  T* slot(int index) const;
  void barrier(Operation operation, TimePoint deadline = kNever);
  void check_device_operations(Operation operation, std::uint32_t round) const;
  Header& header() const;
  static std::string describe(Operation operation);

  int rank_;
  int size_;
  std::int64_t reports_ = 0;
  Fd arena_;
  Mapping memory_;
  std::size_t shared_bytes_ = 0;
  std::size_t most_shared_bytes_ = 0;
  std::once_flag failing_;
  std::string failure_;
  std::atomic<bool> failed_ = false;
};

}  // namespace corral::detail
