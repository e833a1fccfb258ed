#include "study/store/timeline.h"

#include <algorithm>

#include "runtime/json.h"
#include "study/store/rows.h"

namespace corral::detail {

void begin_run(Database& database, std::size_t gpus) {
  database.insert("runs", {{"began", wall_time()}, {"gpus", gpus}});
}

void begin_attempt(Database& database, const TrialRecord& trial) {
  database.run(
      "REPLACE INTO attempts (trial, number, run, node, gpus, began, gpu_share) "
      "VALUES (?, ?, (SELECT max(number) FROM runs), ?, ?, ?, ?)",
      {trial.id, trial.attempts, trial.node, list_of(trial.gpus), wall_time(), trial.gpu_share});
}

void shrink_attempt(Database& database, AttemptId attempt, double gpu_share) {
  database.run("UPDATE attempts SET gpu_share = ? WHERE trial = ? AND number = ?",
               {gpu_share, attempt.trial, attempt.number});
}

void end_attempt(Database& database, AttemptId attempt) {
  database.run("UPDATE attempts SET ended = ? WHERE trial = ? AND number = ?",
               {wall_time(), attempt.trial, attempt.number});
}

std::vector<PastAttempt> get_attempts(Database& database, bool running) {
  std::vector<PastAttempt> attempts;
  database.each(
      "SELECT attempts.*, coalesce(worked, 0) AS worked, coalesce(ended, "
      "CASE WHEN ? AND run = (SELECT max(number) FROM runs) THEN ? END, last_report, began) AS "
      "until "
      "FROM attempts LEFT JOIN (SELECT trial, attempt AS number, sum(worked) AS worked, "
      "max(time) AS last_report FROM reports GROUP BY trial, attempt) USING (trial, number) "
      "ORDER BY attempts.rowid",
      {running, wall_time()}, [&](const Config& row) {
        attempts.push_back({row.get<int>("trial"), row.get<int>("run"),
                            row.get<std::string>("node"), gpus_in(row), row.get<double>("began"),
                            row.get<double>("until"), Seconds(row.get<double>("worked")),
                            row.get("gpu_share", 1.0)});
      });
  return attempts;
}

GpuTime get_gpu_time(Database& database, bool running) {
  GpuTime time;
  std::map<int, double> run_ends;
  std::map<std::pair<std::string, std::vector<int>>, double> shared_until;
  for (const PastAttempt& attempt : get_attempts(database, running)) {
    const auto gpus = static_cast<double>(attempt.gpus.size());
    const double held = std::max(attempt.ended - attempt.began, 0.0);  // The clock may be set back.
    // A GPU that trials share counts once, so such an attempt adds only the time by which it
    // outlasts those before it.
    double added = held;
    if (attempt.gpu_share < 1) {
      double& until = shared_until[{attempt.node, attempt.gpus}];
      added = std::clamp(attempt.ended - until, 0.0, held);
      until = std::max(until, attempt.ended);
    }
    time.held += gpus * added;
    if (held > 0) time.in_steps += gpus * added * std::min(attempt.worked.count() / held, 1.0);
    run_ends[attempt.run] = std::max(run_ends[attempt.run], attempt.ended);
  }
  database.each("SELECT * FROM runs", {}, [&](const Config& run) {
    time.available += run.get<int>("gpus") *
                      std::max(run_ends[run.get<int>("number")] - run.get<double>("began"), 0.0);
  });
  time.available = std::max(time.available, time.held);
  return time;
}

}  // namespace corral::detail
