#pragma once

#include <string>
#include <vector>

namespace corral::detail {

using TableRow = std::vector<std::string>;

/// Aligns the rows in columns. Control characters in cells become spaces.
std::string format_table(std::vector<TableRow> rows);

/// Removes the column with this heading if nothing stands under it.
void drop_if_blank(std::vector<TableRow>& rows, const std::string& heading);

}  // namespace corral::detail
