#pragma once

#include <filesystem>
#include <string>

#include "corral/value.h"

namespace corral::detail {

/// The text of a YAML or JSON file, with these values set at their dotted keys. It is JSON if the
/// file's name ends in ".json". All else in it keeps its meaning, but not its comments. Throws
/// InvalidInput if the file cannot be read, is over 1 MiB, or has a plain value on the way to a
/// key.
std::string config_file_with(const std::filesystem::path& base, const Value::Map& settings);

}  // namespace corral::detail
