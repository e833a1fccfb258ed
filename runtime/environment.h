#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/clock.h"

namespace corral::detail {

using Environment = std::map<std::string, std::string>;

std::optional<std::string> get_env(const std::string& name);

/// Reads "90" or "10m". Throws InvalidInput if the variable is set to anything but a duration.
Seconds duration_from_env(const std::string& name, Seconds otherwise);

/// These two are safe only while no other thread reads the environment.
void set_env(const std::string& name, const std::string& value);
void unset_env(const std::string& name);

Environment current_environment();

}  // namespace corral::detail
