#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <filesystem>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "corral/checkpoint.h"
#include "tuning/plan/plan.h"

namespace corral::detail {

/// Holds a study's checkpoints: those that trials may soon start from in shared memory, and those
/// that the Plan names on disk. A thread of its own does the writing, so no trial waits for it.
class CheckpointStore {
 public:
  struct Written {
    CheckpointId id;
    bool lost = false;  ///< It went with its node before it could be.
  };

  /// Checkpoints that are on disk too may take `cache_bytes` of memory. `on_news` is called, on the
  /// thread, when `take_written` has something to give.
  CheckpointStore(std::filesystem::path study, Endpoint& endpoint, std::uint64_t cache_bytes,
                  std::function<void()> on_news);

  /// Removes what a killed driver had written and not yet recorded, or not yet deleted.
  void remove_strays(const std::vector<TrialRecord>& trials) const;

  void put(CheckpointId id, CheckpointParts parts);

  /// Throws DamagedCheckpoint, after setting the folder aside, if it must be read and cannot be;
  /// and if it went with its node.
  CheckpointParts get(const CheckpointRecord& save);

  /// Queues the writes and deletions, and frees the memory of what `ledger` no longer needs.
  void apply(const Effects& decisions, const CheckpointLedger& ledger);

  /// The writes that have ended since the last call. Throws what made the thread fail.
  std::vector<Written> take_written();

  /// Waits until the queue is empty. Destruction waits only for the job in hand.
  void drain();

 private:
  struct Resident {
    CheckpointId id;
    CheckpointParts parts;
    bool on_disk = false;
  };
  struct Job {
    CheckpointRecord save;
    CheckpointParts parts;  ///< Empty to delete.
  };

  const CheckpointParts* in_memory(CheckpointId id) const;
  void trim(const CheckpointLedger& ledger);
  void work(const std::stop_token& stop);
  void carry_out(const Job& job) const;

  std::filesystem::path study_;
  Endpoint& endpoint_;
  std::uint64_t cache_bytes_;
  std::function<void()> on_news_;
  std::list<Resident> residents_;  ///< Newest first.

  std::mutex mutex_;  ///< Guards what follows.
  std::condition_variable_any changed_;
  std::deque<Job> jobs_;
  bool working_ = false;
  std::vector<Written> written_;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace corral::detail
