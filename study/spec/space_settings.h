#pragma once

#include "study/spec/setting.h"
#include "tuning/search/axes.h"

/// Reads and writes a search space as a study file gives it.

namespace corral::detail {

/// Whether a domain that is not continuous has floats that are whole numbers.
bool has_whole_floats(const Domain& domain);

/// The parameters that hold floats, although every number of theirs was typed as a whole one with
/// no point, as in 1e3 or {uniform: [16, 128], step: 16}. Continuous ranges do not count.
std::vector<std::string> typed_as_integers(const Setting& parameters, const Space& space);

Space read_space(const Setting& parameters);
Value settings_of(const Space& space);

/// A map such as {uniform: [0, 1], step: 0.1}, or a constant.
Domain read_domain(const Setting& setting);
Value::Map settings_of(const Domain& domain);

/// A map of parameters, whose keys may be dotted.
Config read_config(const Setting& setting);

}  // namespace corral::detail
