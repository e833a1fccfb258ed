#pragma once

#include <vector>

#include "runtime/error.h"
#include "study/store/database.h"
#include "tuning/plan/events.h"
#include "tuning/policy/replay.h"

/// The database's tables, and records as their rows. A change here is a new format version.

namespace corral::detail {

inline constexpr int kStoreFormat = 2;

void create_tables(Database& database);

/// Brings tables of an earlier format up to `kStoreFormat`, within the caller's transaction. Only
/// writing needs this: the functions that read take every format.
void migrate(Database& database);

/// 0 if nothing has been committed yet. Throws Error if it is not one that this corral reads.
int format_of(Database& database);

void put_trial(Database& database, const TrialRecord& trial);

/// Only the durable ones.
void put_saves(Database& database, const TrialRecord& trial);
void put_report(Database& database, const ReportRecord& report);
void put_exploit(Database& database, const Exploit& exploit);

/// Marks the trial's reports and exploits after this position as superseded.
void supersede_after(Database& database, CheckpointId position);

std::vector<TrialRecord> get_trials(Database& database);

/// Those that are not superseded, in order.
void each_report(Database& database, const std::function<void(const ReportRecord&)>& take);

/// The stretches up to and including the one that exploit `origin` began. Empty for 0.
std::vector<Stretch> get_schedule(Database& database, int origin);

/// The enumerator, up to `last`, that `to_string` gives this name.
template <class Enum>
Enum named(const std::string& name, Enum last) {
  for (int value = 0; value <= static_cast<int>(last); ++value) {
    if (to_string(static_cast<Enum>(value)) == name) return static_cast<Enum>(value);
  }
  throw Error("it has the unknown state " + name);
}

std::vector<int> gpus_in(const Config& row);

/// The JSON object in a column.
Config json_in(const Config& row, std::string_view column);

}  // namespace corral::detail
