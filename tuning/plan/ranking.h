#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "corral/result.h"
#include "tuning/plan/objective.h"

/// Compares a study's configs. Each has one trial, or `Objective::repeats` of them.

namespace corral::detail {

/// As `StudyResult::ranking`, but only the first `most`.
std::vector<Standing> ranking_of(const Objective& objective, std::span<const TrialRecord> trials,
                                 std::size_t most = SIZE_MAX);

/// As `StudyResult::front`, for a whole ranking.
std::vector<int> front_of(const Objective& objective, std::span<const Standing> ranking);

/// The trials that have this trial's config.
template <class Record>
std::span<Record> repeats_of(const Objective& objective, std::span<Record> trials, int trial) {
  return trials.subspan(trial - (trial % objective.repeats), objective.repeats);
}

/// What the searcher is to know of this trial's config. One that has not finished is `pending`, or
/// `paused` if it is held.
Observation observation_of(const Objective& objective, std::span<const TrialRecord> trials,
                           int trial);

/// The same, but an unfinished one that has a score is `running`.
Observation progress_of(const Objective& objective, std::span<const TrialRecord> trials, int trial);

}  // namespace corral::detail
