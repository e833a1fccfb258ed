#pragma once

#include <vector>

#include "corral/run.h"
#include "study/store/database.h"
#include "tuning/plan/events.h"

/// The tables of runs and attempts: who held which GPUs, and when.

namespace corral::detail {

/// Times in the store are seconds since the Unix epoch.
double wall_time();

struct PastAttempt {
  int trial = 0;
  int run = 0;
  std::string node;
  std::vector<int> gpus;
  double began = 0;
  double ended = 0;  ///< If it has not, now; or if its driver died, its last report.
  Seconds worked{};
};

void begin_run(Database& database, std::size_t gpus);
void begin_attempt(Database& database, const TrialRecord& trial);
void end_attempt(Database& database, AttemptId attempt);

/// In the order in which they began. `running` says whether the latest run's driver lives.
std::vector<PastAttempt> get_attempts(Database& database, bool running);
GpuTime get_gpu_time(Database& database, bool running);

}  // namespace corral::detail
