#pragma once

#include <string>
#include <vector>

#include "corral/study.h"
#include "study/spec/setting.h"

/// Reads and writes a searcher or a policy as a study file gives it: a name, or {name: options}.
/// The name is a built-in one, or one of those that the program has `registered`.

namespace corral::detail {

SearchChoice read_search(const Setting& setting, const Algorithms& registered);
Value settings_of(const SearchChoice& search);

PolicyChoice read_policy(const Setting& setting, const Algorithms& registered);
Value settings_of(const PolicyChoice& policy);

Value settings_of(const std::vector<Stretch>& schedule);

/// Whether a searcher or a policy of this name comes with corral.
bool is_built_in(const std::string& name);

/// The user's own searcher and policy in the study, as they would be registered.
Algorithms algorithms_of(const Study& study);

}  // namespace corral::detail
