#pragma once

#include <filesystem>
#include <functional>

#include "study/store/database.h"
#include "study/store/layout.h"
#include "study/store/setup.h"
#include "tuning/plan/objective.h"

namespace corral::detail {

/// Opens the study's database without writing to its folder. If a killed driver has left a commit
/// half done, this opens a repaired private copy.
Database open_to_read(const std::filesystem::path& folder);

/// A study's result, and what it was derived from.
struct StudyRecords {
  StudyResult result;
  Objective objective;
  std::vector<TrialRecord> trials;
};

/// Reads the study, and leaves a transaction open so that further queries see the same moment.
StudyRecords read_records(Database& database, const std::filesystem::path& folder);

/// What `read_result` and `read_best` return, of the same moment.
std::pair<StudyResult, std::vector<BestTrial>> read_top(const std::filesystem::path& folder,
                                                        int count);

/// Nothing if there is no such trial. Throws InvalidInput.
std::optional<TrialState> read_trial_state(const std::filesystem::path& folder, int trial);

/// What `store_setup` returned for the latest run. Throws InvalidInput.
Config read_stored_setup(const std::filesystem::path& folder);

/// The setup of the latest run. Throws InvalidInput.
Setup read_setup(const std::filesystem::path& folder, const Algorithms& registered);

/// Throws InvalidInput unless the folder has a study's database.
void require_study(const std::filesystem::path& folder);

/// Throws Error unless the database has records in a format that this corral reads.
void require_records(Database& database);

/// Turns whatever `read` throws into an InvalidInput that names the folder.
void reading(const std::filesystem::path& folder, const std::function<void()>& read);

}  // namespace corral::detail
