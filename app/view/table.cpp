#include "app/view/table.h"

#include <algorithm>

#include "app/view/terminal.h"

namespace corral::detail {

std::string format_table(std::vector<TableRow> rows) {
  std::vector<std::size_t> widths;
  for (TableRow& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = one_line(row[i]);
      widths[i] = std::max(widths[i], width_of(row[i]));
    }
  }
  std::string text;
  for (const TableRow& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += row[i] + std::string(widths[i] - width_of(row[i]) + 2, ' ');
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

void drop_if_blank(std::vector<TableRow>& rows, const std::string& heading) {
  const std::ptrdiff_t column = std::ranges::find(rows.at(0), heading) - rows[0].begin();
  const auto is_blank = [&](const TableRow& row) { return row.at(column).empty(); };
  if (!std::all_of(rows.begin() + 1, rows.end(), is_blank)) return;
  for (TableRow& row : rows) row.erase(row.begin() + column);
}

}  // namespace corral::detail
