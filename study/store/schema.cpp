#include "study/store/schema.h"

#include <array>

#include <fmt/core.h>

#include "runtime/error.h"

namespace corral::detail {
namespace {

// Entry N takes a database from format N to N + 1. A new study passes through all of them.
//
// To change the format:
// 1. Append an entry. Never edit an earlier one, which stored studies have already passed.
// 2. Read each new column with a fallback, as rows.cpp reads `after_report`.
// 3. Add a study of the new format to tests/study/formats, and leave the older ones as they are.
constexpr std::array kMigrations{
    // Format 1. Configs, metrics and lists are JSON, and times are seconds since the Unix epoch.
    // Some names differ from the code's: `saves` holds the checkpoints, `author` is the trial that
    // wrote one, and `origin` is the number of a trial's latest exploit, or 0.
    R"(
CREATE TABLE study (setup TEXT, state TEXT, simulated INTEGER);
INSERT INTO study (simulated) VALUES (0);
CREATE TABLE runs (number INTEGER PRIMARY KEY, began REAL, gpus INTEGER);
CREATE TABLE trials (id INTEGER PRIMARY KEY, state TEXT, attempts INTEGER, failures INTEGER,
  seconds REAL, node TEXT, gpus TEXT, waiting_for TEXT, error TEXT, out_of_memory INTEGER,
  held INTEGER, cleared REAL, origin INTEGER, iterations INTEGER, config TEXT, metrics TEXT,
  step REAL, last TEXT, peak TEXT, gain TEXT);
CREATE TABLE attempts (trial INTEGER, number INTEGER, run INTEGER, node TEXT, gpus TEXT,
  began REAL, ended REAL, PRIMARY KEY (trial, number));
CREATE TABLE saves (trial INTEGER, author INTEGER, author_origin INTEGER, on_disk INTEGER,
  origin INTEGER, iterations INTEGER, config TEXT, metrics TEXT, step REAL, last TEXT, peak TEXT,
  gain TEXT);
CREATE INDEX saves_by_trial ON saves (trial);
CREATE TABLE reports (trial INTEGER, attempt INTEGER, origin INTEGER, iteration INTEGER,
  metrics TEXT, worked REAL, time REAL, superseded INTEGER DEFAULT 0);
CREATE INDEX reports_by_trial ON reports (trial);
CREATE TABLE exploits (number INTEGER PRIMARY KEY, trial INTEGER, iteration INTEGER,
  donor INTEGER, donor_origin INTEGER, donor_iteration INTEGER, donor_config TEXT, config TEXT,
  replaced_config TEXT, time REAL, superseded INTEGER DEFAULT 0);
)",
    // Format 2 tells a trial's final state from the checkpoint of its last report.
    "ALTER TABLE saves ADD COLUMN after_report INTEGER DEFAULT 0",
    // Format 3 gives the study an id, which its checkpoints carry. Earlier ones carry none.
    R"(
ALTER TABLE study ADD COLUMN id TEXT;
ALTER TABLE study ADD COLUMN has_unnamed_checkpoints INTEGER;
UPDATE study SET id = lower(hex(randomblob(8))), has_unnamed_checkpoints = EXISTS (SELECT * FROM saves);
)",
    // Format 4 has the share of its GPU that an attempt had in the end.
    "ALTER TABLE attempts ADD COLUMN gpu_share REAL DEFAULT 1",
    // Format 5 has the latest values of the metrics that a trial is judged by, and marks the trials
    // that have been extended.
    R"(
ALTER TABLE trials ADD COLUMN recent TEXT;
ALTER TABLE saves ADD COLUMN recent TEXT;
ALTER TABLE trials ADD COLUMN extended INTEGER DEFAULT 0;
)",
};

constexpr int kStoreFormat = static_cast<int>(kMigrations.size());

}  // namespace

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

void migrate(Database& database) {
  for (int format = format_of(database); format < kStoreFormat; ++format) {
    database.run_script(kMigrations.at(format));
    database.run(fmt::format("PRAGMA user_version = {}", format + 1));
  }
}

}  // namespace corral::detail
