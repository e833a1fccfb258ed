#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "corral/run.h"
#include "study/spec/setting.h"

namespace corral::detail {

/// The validated study that `root` describes. Its paths are relative to `file`.
Study study_from(Setting root, const std::filesystem::path& file,
                 const std::vector<std::string>& overrides = {}, const Algorithms& registered = {});

/// The inverse of `study_from`: the study as a study file would give it, with absolute paths.
Value settings_of(const Study& study);

/// The study, changed as by --set. Paths in the overrides are relative to the current directory.
Study with_overrides(const Study& study, const std::vector<std::string>& overrides,
                     const Algorithms& registered);

/// The resources and the number of trials that overrides give when there is no study file.
std::pair<Resources, std::optional<int>> read_request(const std::vector<std::string>& overrides);

}  // namespace corral::detail
