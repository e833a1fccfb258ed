#pragma once

#include <string>
#include <vector>

#include "corral/run.h"

/// A study's results, for people and as JSON.

namespace corral::detail {

/// The one line that says most of an error.
std::string gist_of(std::string_view error);

/// Every trial, every wait and error in full, the `notes`, and the best trial.
std::string format_status(const StudyResult& result, const std::vector<std::string>& notes);

/// The same in a screen or so, however large the study: failures are grouped by cause.
std::string format_summary(const StudyResult& result);

/// For a study that has stopped short: why, and how to carry on.
std::string how_it_ended(StudyState state, const std::filesystem::path& folder);

Value status_json(const StudyResult& result);

}  // namespace corral::detail
