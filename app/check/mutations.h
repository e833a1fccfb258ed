#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tuning/policy/pbt.h"

namespace corral::detail {

/// The parameters that PBT may change in a clone.
std::vector<std::string> mutated_parameters(const Pbt& pbt, const Space& space);

/// `config` with a value of the parameter that PBT could give it, and that is far from the present
/// one, so that its effect shows soon. Nothing if the config lacks it, or it has no other value.
std::optional<Config> with_distant_value(const Config& config, const std::string& parameter,
                                         const Pbt& pbt, const Space& space);

}  // namespace corral::detail
