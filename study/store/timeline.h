#pragma once

#include <vector>

#include "corral/run.h"
#include "study/store/database.h"
#include "tuning/plan/events.h"

/// The tables of runs and attempts: who held which GPUs, and when.

namespace corral::detail {

struct PastAttempt {
  int trial = 0;
  int run = 0;
  std::string node;
  std::vector<int> gpus;
  double began = 0;
  /// For an attempt that still runs, the present time. If its driver died, that of its last report.
  double ended = 0;
  Seconds worked{};
  double gpu_share = 1;
};

void begin_run(Database& database, std::size_t gpus);
void begin_attempt(Database& database, const TrialRecord& trial);
void shrink_attempt(Database& database, AttemptId attempt, double gpu_share);
void end_attempt(Database& database, AttemptId attempt);

/// All attempts, in the order in which they began. `running` says whether the latest run's driver
/// lives.
std::vector<PastAttempt> get_attempts(Database& database, bool running);
GpuTime get_gpu_time(Database& database, bool running);

}  // namespace corral::detail
