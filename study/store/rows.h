#pragma once

#include <vector>

#include "runtime/error.h"
#include "study/store/database.h"
#include "tuning/plan/events.h"
#include "tuning/policy/replay.h"

/// Converts records to and from the rows of the tables that schema.cpp defines.

namespace corral::detail {

void put_trial(Database& database, const TrialRecord& trial);

/// Replaces the trial's stored checkpoint records by those of its present ones that are durable.
void put_checkpoints(Database& database, const TrialRecord& trial);

void put_report(Database& database, const ReportRecord& report);
void put_exploit(Database& database, const Exploit& exploit);

/// Marks the trial's reports and exploits after this position as superseded.
void supersede_after(Database& database, CheckpointId position);

std::vector<TrialRecord> get_trials(Database& database);

/// Calls `take` with each report that is not superseded, oldest first.
void get_reports(Database& database, const std::function<void(const ReportRecord&)>& take);

/// The configs that a clone's weights have trained with, up to and including the one that this
/// exploit gave it. Empty if `exploit` is 0.
std::vector<Stretch> get_schedule(Database& database, int exploit);

/// The inverse of `to_string` for an enum whose last value is `last`. Throws Error.
template <class Enum>
Enum parse_state(const std::string& name, Enum last) {
  for (int value = 0; value <= static_cast<int>(last); ++value) {
    if (to_string(static_cast<Enum>(value)) == name) return static_cast<Enum>(value);
  }
  throw Error("it has the unknown state " + name);
}

/// The GPU numbers in the row's `gpus` column.
std::vector<int> gpus_in(const Config& row);

/// The JSON object in a column.
Config json_in(const Config& row, std::string_view column);

}  // namespace corral::detail
