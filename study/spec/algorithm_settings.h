#pragma once

#include "study/spec/setting.h"
#include "tuning/plan/plan_spec.h"

/// A searcher and a policy as a study file gives them, in both directions: a name, or
/// {name: options}.

namespace corral::detail {

SearchChoice read_search(const Setting& setting, const Algorithms& registered);
Value settings_of(const SearchChoice& search);

PolicyChoice read_policy(const Setting& setting, const Algorithms& registered);
Value settings_of(const PolicyChoice& policy);

Value settings_of(const std::vector<Stretch>& schedule);

/// Whether corral has a searcher or a policy of this name.
bool is_built_in(const std::string& name);

}  // namespace corral::detail
