#pragma once

#include <driver_types.h>

#include <array>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

/// The order of a process's work on its streams.
///
/// Work runs at once, on the caller's thread; only NCCL's runs in the background. So wrong order
/// would never give a wrong number here, and is found by vector clocks instead (Fidge 1988; Mattern
/// 1989). Each stream counts its operations, and knows the counts of the others that it has waited
/// for. Two accesses to the same bytes race if one writes and neither stream knew of the other's.

namespace stand_in {

inline constexpr std::size_t kMostStreams = 64;

struct VectorClock {
  std::array<std::uint32_t, kMostStreams> ticks{};
  double ready_at_s = 0;  ///< Until then, a query finds the work unfinished.

  void join(const VectorClock& other);
};

struct Access {
  const void* pointer;
  std::size_t bytes;
  bool writes;
  const char* operation;  ///< It must last as long as the process.
};

}  // namespace stand_in

// NOLINTBEGIN(readability-identifier-naming): CUDA's handles point to structs of these names.
struct CUstream_st {
  int ordinal = 0;
  int priority = 0;
  int slot = -1;  ///< Its place in every clock. It gets one when it is first used.
  stand_in::VectorClock clock{};
  std::deque<std::pair<std::uint32_t, stand_in::Access>> recent{};  ///< With their ticks.
};

struct CUevent_st {
  int ordinal = 0;
  bool timed = false;
  stand_in::VectorClock clock{};
  double recorded_at_s = 0;
};
// NOLINTEND(readability-identifier-naming)

namespace stand_in {

/// Whether the handle means the current GPU's default stream.
inline bool is_default(cudaStream_t stream) {
  return stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

int ordinal_of(cudaStream_t stream);

/// Any thread may call it.
class Timeline {
 public:
  /// An operation that runs on another thread. All that is ordered after it waits for its end.
  struct Background {
    int slot;
    VectorClock clock;
  };

  static Timeline& get();

  /// Begins an operation, once the background work before it has ended. Queries find it unfinished
  /// for `takes_s`, although nobody is made to sleep.
  void begin(cudaStream_t stream, double takes_s = 0);

  /// Adds an access to the stream's latest operation, and reports a RACE if it is one.
  void access(cudaStream_t stream, const Access& access);

  /// Begins and makes a copy. Until the host has waited for it, a download to pinned memory reads
  /// as 0xff bytes, and changing the pinned source of an upload is a RACE.
  void copy(cudaStream_t stream, void* to, const void* from, std::size_t bytes);

  const Background& begin_background(cudaStream_t stream);
  void await_turn(const Background& operation);
  void end_background(const Background& operation);

  void record(CUevent_st& event, cudaStream_t stream);
  void wait_for(const CUevent_st& event, cudaStream_t stream);

  // The host waits, so all that any thread issues later is ordered after that work.
  void synchronize(cudaStream_t stream);
  void synchronize(const CUevent_st& event);
  void synchronize_device(std::optional<int> ordinal);

  // Whether the work has ended. A yes orders only the calling thread's later work: otherwise a
  // watchdog that polls would hide the races of other threads.
  bool query(cudaStream_t stream);
  bool query(const CUevent_st& event);

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct PinnedCopy {
    std::byte* host;
    std::vector<std::byte> bytes;
    bool is_download;
    int slot;
    std::uint32_t tick;
  };

  CUstream_st& resolve(cudaStream_t handle);
  CUstream_st& begin(Lock& lock, cudaStream_t handle);
  void add_access(CUstream_st& stream, const Access& access);
  bool has_unfinished(const VectorClock& clock, const Background* except = nullptr) const;
  void learn(Lock& lock, VectorClock& knowledge, VectorClock finished);
  bool poll(Lock& lock, const VectorClock& clock);
  static void settle(const PinnedCopy& copy);
  double now_s() const;

  std::mutex mutex_;
  std::condition_variable background_ended_;
  std::array<CUstream_st, kMostStreams> defaults_;  ///< By ordinal.
  std::vector<CUstream_st*> by_slot_;
  VectorClock host_knows_;
  std::list<Background> background_;
  std::list<PinnedCopy> pinned_copies_;
  double skipped_s_ = 0;  ///< Time jumps forward when the host waits.
  int races_ = 0;
};

}  // namespace stand_in
