#include "study/store/history.h"

#include "runtime/json.h"
#include "study/spec/space_settings.h"
#include "study/store/driver_lock.h"
#include "study/store/reading.h"
#include "study/store/rows.h"

namespace corral::detail {
namespace {

Database opened(const std::filesystem::path& folder) {
  require_study(folder);
  std::unique_ptr<Database> database;
  reading(folder, [&] {
    database = std::make_unique<Database>(open_to_read(folder));
    // Without WAL a reader holds the driver up, and this one may be piped to a pager.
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

History::History(const std::filesystem::path& folder) : database_(opened(folder)) {
  reading(folder, [&] {
    result_ = read_records(database_, folder,
                           [&](const Score& score) { scoring_exploits_.push_back(score.exploit); });
    const Config setup = json_in(database_.one("SELECT setup FROM study"), "setup");
    space_ = read_space(Setting::of(setup.get<Value>("study.space"), "the stored study"));
    database_.each("SELECT * FROM exploits WHERE NOT superseded ORDER BY number", {},
                   [&](const Config& row) { exploits_.push_back(exploit_in(row)); });
    attempts_ = get_attempts(database_, result_.state == StudyState::running);
  });
  for (const PastExploit& exploit : exploits_) {
    configs_.try_emplace({exploit.trial, 0}, &exploit.replaced);
    configs_[{exploit.trial, exploit.number}] = &exploit.config;
  }
}

const Config& History::config_of(int trial, int origin) const {
  const auto found = configs_.find({trial, origin});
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
