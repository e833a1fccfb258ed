#pragma once

#include <string>
#include <vector>

#include "corral/study/study.h"

/// A study's results, for people and as JSON.

namespace corral::detail {

std::string format_trials(const std::vector<TrialResult>& trials, const std::string& metric);

/// The table, the errors and the best trial. A run has shown its errors, so it ends with their
/// `headlines` alone.
std::string format_status(const StudyResult& result, bool headlines = false);

/// The best trial, or why there is none.
std::string format_best(const StudyResult& result);

/// The command that carries a study on, ready to paste into a shell.
std::string resume_line(const std::filesystem::path& folder);

/// For a study that has stopped short: why, and how to carry on.
std::string how_it_ended(StudyState state, const std::filesystem::path& folder);

Value status_json(const StudyResult& result);
Value best_json(const StudyResult& result);

}  // namespace corral::detail
