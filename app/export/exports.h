#pragma once

#include <functional>
#include <string>

#include "study/store/history.h"

namespace corral::detail {

/// Takes one record, without its line end.
using Emit = std::function<void(const std::string&)>;

/// Both give a row for each report, or with `last_only` for each trial's latest. A trial that has
/// made none gets a row too.
void export_csv(History& history, bool last_only, const Emit& emit);
void export_jsonl(History& history, bool last_only, const Emit& emit);

/// Optuna's journal file, as its version 5.1 reads it.
void export_optuna(History& history, const Emit& emit);

/// ISO 8601, to the microsecond: in UTC, or as local time with no zone.
std::string format_time(double wall_time, bool utc);

}  // namespace corral::detail
