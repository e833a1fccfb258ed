#pragma once

#include <filesystem>

#include "corral/study.h"
#include "study/spec/keys.h"

namespace corral::detail {

/// Every key of a study file, bound to the fields of `study`. Paths are read relative to `folder`,
/// and written as absolute ones. `registered` must outlive the keys.
Keys study_keys(Study& study, const std::filesystem::path& folder, const Algorithms& registered);

}  // namespace corral::detail
