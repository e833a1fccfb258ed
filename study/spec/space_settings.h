#pragma once

#include "study/spec/setting.h"
#include "tuning/search/axes.h"

/// Reads and writes a search space as a study file gives it.

namespace corral::detail {

Space read_space(const Setting& parameters);
Value settings_of(const Space& space);

/// A map such as {uniform: [0, 1], step: 0.1}, or a constant.
Domain read_domain(const Setting& setting);
Value::Map settings_of(const Domain& domain);

/// A map of parameters, whose keys may be dotted.
Config read_config(const Setting& setting);

}  // namespace corral::detail
