#pragma once

#include <string>
#include <vector>

namespace corral::detail {

using TableRow = std::vector<std::string>;

/// Aligns the rows in columns. Control characters in cells become spaces.
std::string format_table(std::vector<TableRow> rows);

}  // namespace corral::detail
