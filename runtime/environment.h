#pragma once

#include <map>
#include <optional>
#include <string>

namespace corral::detail {

using Environment = std::map<std::string, std::string>;

std::optional<std::string> get_env(const std::string& name);

/// These two are safe only while no other thread reads the environment.
void set_env(const std::string& name, const std::string& value);
void unset_env(const std::string& name);

Environment current_environment();

}  // namespace corral::detail
