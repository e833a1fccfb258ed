#include "study/store/rows.h"

#include <array>
#include <cmath>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/json.h"
#include "study/store/timeline.h"
#include "tuning/search/domain.h"

namespace corral::detail {
namespace {

// Format 1. Configs, metrics and lists are JSON. Times are seconds since the Unix epoch.
constexpr std::array kSchema{
    "CREATE TABLE study (setup TEXT, state TEXT, simulated INTEGER)",
    "CREATE TABLE runs (number INTEGER PRIMARY KEY, began REAL, gpus INTEGER)",
    "CREATE TABLE trials (id INTEGER PRIMARY KEY, state TEXT, attempts INTEGER, failures INTEGER, "
    "seconds REAL, node TEXT, gpus TEXT, waiting_for TEXT, error TEXT, out_of_memory INTEGER, "
    "held INTEGER, cleared REAL, origin INTEGER, iterations INTEGER, config TEXT, metrics TEXT, "
    "step REAL, last TEXT, peak TEXT, gain TEXT)",
    "CREATE TABLE attempts (trial INTEGER, number INTEGER, run INTEGER, node TEXT, gpus TEXT, "
    "began REAL, ended REAL, PRIMARY KEY (trial, number))",
    "CREATE TABLE saves (trial INTEGER, author INTEGER, author_origin INTEGER, on_disk INTEGER, "
    "origin INTEGER, iterations INTEGER, config TEXT, metrics TEXT, step REAL, last TEXT, "
    "peak TEXT, gain TEXT)",
    "CREATE INDEX saves_by_trial ON saves (trial)",
    "CREATE TABLE reports (trial INTEGER, attempt INTEGER, origin INTEGER, iteration INTEGER, "
    "metrics TEXT, worked REAL, time REAL, superseded INTEGER DEFAULT 0)",
    "CREATE INDEX reports_by_trial ON reports (trial)",
    "CREATE TABLE exploits (number INTEGER PRIMARY KEY, trial INTEGER, iteration INTEGER, "
    "donor INTEGER, donor_origin INTEGER, donor_iteration INTEGER, donor_config TEXT, config TEXT, "
    "replaced_config TEXT, time REAL, superseded INTEGER DEFAULT 0)",
};

// Each leads to the next format, for a new study as for a stored one.
constexpr std::array kMigrations{
    "ALTER TABLE saves ADD COLUMN after_report INTEGER DEFAULT 0",
};
static_assert(kMigrations.size() + 1 == kStoreFormat);

Value mark_cell(const std::optional<Score>& mark) {
  if (!mark) return {};
  return Value::Map{{"origin", mark->exploit},
                    {"iteration", mark->iteration},
                    {"step", mark->step},
                    {"cost", mark->cost}};
}

std::optional<Score> mark_in(const Config& row, std::string_view column) {
  if (row.get<Value>(column) == Value()) return std::nullopt;
  const Config mark = json_in(row, column);
  return Score{mark.get<int>("origin"), mark.get<std::int64_t>("iteration"),
               mark.get<double>("step"), number_in(mark.get<Value>("cost")).value_or(HUGE_VAL)};
}

/// Writes a row of `cells`, followed by those of the standing, and by those that migrations added.
void put_row(Database& database, std::string_view table, std::vector<Value> cells,
             const TrainingState& standing, const std::vector<Value>& added = {}) {
  cells.insert(cells.end(),
               {standing.exploit, standing.iterations, standing.config.entries(),
                exact_metrics(standing.metrics), standing.step, mark_cell(standing.last),
                mark_cell(standing.peak), mark_cell(standing.gain)});
  cells.insert(cells.end(), added.begin(), added.end());
  std::string marks = "?";
  for (std::size_t i = 1; i < cells.size(); ++i) marks += ", ?";
  database.run(fmt::format("REPLACE INTO {} VALUES ({})", table, marks), cells);
}

TrainingState standing_in(const Config& row) {
  return {row.get<int>("origin"),  row.get<std::int64_t>("iterations"),
          json_in(row, "config"),  metrics_in(json_in(row, "metrics")),
          row.get<double>("step"), mark_in(row, "last"),
          mark_in(row, "peak"),    mark_in(row, "gain")};
}

TrialRecord trial_in(const Config& row) {
  TrialRecord trial{standing_in(row)};
  trial.id = row.get<int>("id");
  trial.state = named(row.get<std::string>("state"), TrialState::failed);
  trial.attempts = row.get<int>("attempts");
  trial.failures = row.get<int>("failures");
  trial.run_time = Seconds(row.get<double>("seconds"));
  trial.node = row.get<std::string>("node");
  trial.gpus = gpus_in(row);
  trial.cleared = row.get<double>("cleared");
  trial.held = row.get<int>("held") != 0;
  trial.waiting_for = row.get<std::string>("waiting_for");
  if (row.get<Value>("error") != Value()) {
    trial.failure = {row.get<std::string>("error"), row.get<int>("out_of_memory") == 0
                                                        ? Failure::Kind::ordinary
                                                        : Failure::Kind::out_of_memory};
  }
  return trial;
}

}  // namespace

void create_tables(Database& database) {
  for (const char* statement : kSchema) database.run(statement);
  database.run("PRAGMA user_version = 1");
  migrate(database);
}

void migrate(Database& database) {
  for (int format = format_of(database); format < kStoreFormat; ++format) {
    database.run(kMigrations.at(format - 1));
    database.run(fmt::format("PRAGMA user_version = {}", format + 1));
  }
}

int format_of(Database& database) {
  const int format = database.one("PRAGMA user_version").get<int>("user_version");
  if (format > kStoreFormat) {
    throw Error(fmt::format(
        "it has format version {}, and this corral reads up to version {}; upgrade corral", format,
        kStoreFormat));
  }
  if (format < 1 && database.one("SELECT count(*) AS n FROM sqlite_master").get<int>("n") > 0)
    throw Error("its study.db is another program's");
  return format;
}

void put_trial(Database& database, const TrialRecord& trial) {
  put_row(database, "trials",
          {trial.id, std::string(to_string(trial.state)), trial.attempts, trial.failures,
           trial.run_time.count(), trial.node, list_of(trial.gpus), trial.waiting_for,
           trial.failure ? Value(trial.failure->message) : Value(), trial.out_of_memory(),
           trial.held, trial.cleared},
          trial);
}

void put_saves(Database& database, const TrialRecord& trial) {
  database.run("DELETE FROM saves WHERE trial = ?", {trial.id});
  for (const CheckpointRecord& save : trial.checkpoints) {
    if (!save.durable()) continue;
    put_row(database, "saves",
            {trial.id, save.checkpoint.trial, save.checkpoint.exploit,
             save.place == CheckpointRecord::Place::disk},
            save.state, {save.checkpoint.after_report});
  }
}

void put_report(Database& database, const ReportRecord& report) {
  const CheckpointId& position = report.position;
  database.run("INSERT INTO reports VALUES (?, ?, ?, ?, ?, ?, ?, 0)",
               {position.trial, report.attempt, position.exploit, position.iteration,
                exact_metrics(report.metrics), report.worked.count(), wall_time()});
}

void put_exploit(Database& database, const Exploit& exploit) {
  const CheckpointId& donor = exploit.donor.checkpoint;
  database.run("INSERT INTO exploits VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
               {exploit.number, exploit.trial, exploit.iteration, donor.trial, donor.exploit,
                donor.iteration, exploit.donor.state.config.entries(), exploit.config.entries(),
                exploit.replaced.entries(), wall_time()});
}

void supersede_after(Database& database, CheckpointId position) {
  database.run("UPDATE reports SET superseded = 1 WHERE trial = ? AND (origin, iteration) > (?, ?)",
               {position.trial, position.exploit, position.iteration});
  database.run("UPDATE exploits SET superseded = 1 WHERE trial = ? AND number > ?",
               {position.trial, position.exploit});
}

std::vector<TrialRecord> get_trials(Database& database) {
  std::vector<TrialRecord> trials;
  database.each("SELECT * FROM trials ORDER BY id", {}, [&](const Config& row) {
    if (trials.push_back(trial_in(row)); trials.back().id != std::ssize(trials) - 1)
      throw Error(fmt::format("the record of trial {} is missing", trials.size() - 1));
  });
  database.each("SELECT * FROM saves ORDER BY rowid", {}, [&](const Config& row) {
    TrainingState state = standing_in(row);
    const CheckpointId id{row.get<int>("author"), row.get<int>("author_origin"), state.iterations,
                          row.get("after_report", 0) != 0};
    trials.at(row.get<std::size_t>("trial"))
        .checkpoints.push_back({id, std::move(standing),
                                row.get<int>("on_disk") == 0 ? CheckpointRecord::Place::nowhere
                                                             : CheckpointRecord::Place::disk});
  });
  return trials;
}

void each_report(Database& database, const std::function<void(const ReportRecord&)>& take) {
  database.each(
      "SELECT * FROM reports WHERE NOT superseded ORDER BY rowid", {}, [&](const Config& row) {
        take({row.get<int>("attempt"),
              {row.get<int>("trial"), row.get<int>("origin"), row.get<std::int64_t>("iteration")},
              metrics_in(json_in(row, "metrics"))});
      });
}

std::vector<Stretch> get_schedule(Database& database, int origin) {
  std::vector<Stretch> schedule;
  // An exploit only ever builds on an earlier one, so one pass from the latest finds the chain.
  database.each("SELECT * FROM exploits WHERE number <= ? ORDER BY number DESC", {origin},
                [&](const Config& row) {
                  if (row.get<int>("number") != origin) return;
                  schedule.push_back({row.get<std::int64_t>("donor_iteration"),
                                      row.get<int>("trial"), json_in(row, "config")});
                  origin = row.get<int>("donor_origin");
                  if (origin == 0)
                    schedule.push_back({0, row.get<int>("donor"), json_in(row, "donor_config")});
                });
  std::ranges::reverse(schedule);
  return schedule;
}

std::vector<int> gpus_in(const Config& row) {
  return Config{{"gpus", from_json(row.get<std::string>("gpus"))}}.get<std::vector<int>>("gpus");
}

Config json_in(const Config& row, std::string_view column) {
  return object_in(from_json(row.get<std::string>(column)));
}

}  // namespace corral::detail
