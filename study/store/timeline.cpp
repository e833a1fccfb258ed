#include "study/store/timeline.h"

#include <algorithm>
#include <chrono>

#include "runtime/json.h"
#include "study/store/rows.h"

namespace corral::detail {

double wall_time() { return Seconds(std::chrono::system_clock::now().time_since_epoch()).count(); }

void begin_run(Database& database, std::size_t gpus) {
  database.insert("runs", {{"began", wall_time()}, {"gpus", gpus}});
}

void begin_attempt(Database& database, const TrialRecord& trial) {
  database.run(
      "REPLACE INTO attempts (trial, number, run, node, gpus, began) "
      "VALUES (?, ?, (SELECT max(number) FROM runs), ?, ?, ?)",
      {trial.id, trial.attempts, trial.node, list_of(trial.gpus), wall_time()});
}

void end_attempt(Database& database, AttemptId attempt) {
  database.run("UPDATE attempts SET ended = ? WHERE trial = ? AND number = ?",
               {wall_time(), attempt.trial, attempt.number});
}

std::vector<PastAttempt> get_attempts(Database& database, bool running) {
  std::vector<PastAttempt> attempts;
  database.each(
      "SELECT trial, run, node, gpus, began, coalesce(worked, 0) AS worked, coalesce(ended, "
      "CASE WHEN ? AND run = (SELECT max(number) FROM runs) THEN ? END, last_report, began) AS "
      "ended "
      "FROM attempts LEFT JOIN (SELECT trial, attempt AS number, sum(worked) AS worked, "
      "max(time) AS last_report FROM reports GROUP BY trial, attempt) USING (trial, number) "
      "ORDER BY attempts.rowid",
      {running, wall_time()}, [&](const Config& row) {
        attempts.push_back({row.get<int>("trial"), row.get<int>("run"),
                            row.get<std::string>("node"), gpus_in(row), row.get<double>("began"),
                            row.get<double>("ended"), Seconds(row.get<double>("worked"))});
      });
  return attempts;
}

GpuTime get_gpu_time(Database& database, bool running) {
  GpuTime time;
  std::map<int, double> run_ends;
  for (const PastAttempt& attempt : get_attempts(database, running)) {
    const auto gpus = static_cast<double>(attempt.gpus.size());
    const double held = std::max(attempt.ended - attempt.began, 0.0);  // The clock may be set back.
    time.held += gpus * held;
    time.in_steps += gpus * std::min(attempt.worked.count(), held);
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
