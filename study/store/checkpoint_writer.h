#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <filesystem>
#include <map>
#include <mutex>
#include <thread>

#include "corral/scheduler/trial_record.h"
#include "corral/trainers/checkpoint.h"

namespace corral::detail {

/// Writes checkpoints to a study's folder on a thread of its own, so that no trial waits for the
/// disk. Each appears whole or not at all.
class CheckpointWriter {
 public:
  /// Keeps the latest `keep` of each trial.
  CheckpointWriter(std::filesystem::path study_folder, int keep);

  /// If the trial already has `keep` waiting, the oldest is dropped: it would only be deleted.
  void write(SavePoint point, CheckpointParts parts);

  /// Throws what made a write fail, if any did.
  void check();

  /// Waits until all is written, then checks.
  void finish();

 private:
  struct Job {
    SavePoint point;
    CheckpointParts parts;
  };

  void work(const std::stop_token& stop);
  void store(const Job& job);

  std::filesystem::path study_folder_;
  int keep_;
  std::map<int, std::deque<std::filesystem::path>> written_;  ///< The thread's own.
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Job> jobs_;
  bool writing_ = false;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace corral::detail
