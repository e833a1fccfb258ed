#pragma once

#include <filesystem>
#include <functional>

#include "corral/study/store/database.h"
#include "corral/study/store/layout.h"
#include "corral/study/store/setup.h"

namespace corral::detail {

TrialResult result_of(const TrialRecord& trial, const Objective& objective);

/// Throws InvalidInput.
Setup read_setup(const std::filesystem::path& folder, const Algorithms& registered);

/// Throws InvalidInput unless the folder has a study's database.
void require_study(const std::filesystem::path& folder);

/// Throws Error unless it has records in a format that this corral reads.
void require_records(Database& database);

/// Turns whatever `read` throws into an InvalidInput that names the folder.
void reading(const std::filesystem::path& folder, const std::function<void()>& read);

}  // namespace corral::detail
