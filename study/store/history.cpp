#include "study/store/history.h"

#include "runtime/json.h"
#include "study/spec/space_settings.h"
#include "study/store/driver_lock.h"
#include "study/store/reading.h"
#include "study/store/rows.h"

namespace corral::detail {
namespace {

Database open_without_blocking_driver(const std::filesystem::path& folder) {
  require_study(folder);
  std::unique_ptr<Database> database;
  reading(folder, [&] {
    database = std::make_unique<Database>(open_to_read(folder));
    // Without WAL an open read blocks the driver's commits, and an export that is piped to a pager
    // may stay open for long. So it reads a copy.
    if (DriverLock::is_held(folder) &&
        database->one("PRAGMA journal_mode").get<std::string>("journal_mode") != "wal")
      database = std::make_unique<Database>(database->snapshot());
  });
  return std::move(*database);
}

PastExploit exploit_in(const Config& row) {
  return {row.get<int>("number"),
          row.get<int>("trial"),
          row.get<std::int64_t>("iteration"),
          {row.get<int>("donor"), row.get<int>("donor_origin"),
           row.get<std::int64_t>("donor_iteration")},
          json_in(row, "replaced_config"),
          json_in(row, "config"),
          row.get<double>("time")};
}

}  // namespace

History::History(const std::filesystem::path& folder)
    : database_(open_without_blocking_driver(folder)) {
  reading(folder, [&] {
    StudyRecords records = read_records(database_, folder);
    result_ = std::move(records.result);
    objective_ = records.objective;
    for (const TrialRecord& trial : records.trials)
      scoring_exploits_.push_back(objective_.score(trial).exploit);
    const Config setup = json_in(database_.one("SELECT setup FROM study"), "setup");
    space_ = read_space(Setting::of(setup.get<Value>("study.space"), "the stored study"));
    database_.each("SELECT * FROM exploits WHERE NOT superseded ORDER BY number", {},
                   [&](const Config& row) { exploits_.push_back(exploit_in(row)); });
    attempts_ = get_attempts(database_, result_.state == StudyState::running);
  });
  standings_.resize(result_.trials.size() / result_.repeats);
  for (const Standing& standing : result_.ranking)
    standings_[standing.trial / result_.repeats] = &standing;
  for (const int trial : result_.front) front_.insert(trial / result_.repeats);
  for (const PastExploit& exploit : exploits_) {
    configs_.try_emplace({exploit.trial, 0}, &exploit.replaced);
    configs_[{exploit.trial, exploit.number}] = &exploit.config;
  }
}

const Config& History::config_of(int trial, int exploit) const {
  const auto found = configs_.find({trial, exploit});
  return found == configs_.end() ? result_.trials.at(trial).config : *found->second;
}

void History::each_report(const std::function<void(const PastReport&)>& take) {
  database_.each(
      "SELECT trial, origin, iteration, metrics, time FROM reports WHERE NOT superseded ORDER BY "
      "rowid",
      {}, [&](const Config& row) {
        take({{row.get<int>("trial"), row.get<int>("origin"), row.get<std::int64_t>("iteration")},
              metrics_in(json_in(row, "metrics")),
              row.get<double>("time")});
      });
}

}  // namespace corral::detail
