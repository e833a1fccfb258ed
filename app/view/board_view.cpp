#include "app/view/board_view.h"

#include <algorithm>

#include <fmt/core.h>

#include "app/view/table.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr std::size_t kMostEvents = 5;

std::string pace_of(const Board& board) {
  const std::string left =
      board.left ? "about " + on_the_clock(*board.left) + " left" : "time left unknown";
  return fmt::format("{}%, {}", static_cast<int>(board.done * 100), left);
}

Line bar_of(const Board& board, std::size_t columns) {
  const std::string text =
      fmt::format("{:<27} {} so far", pace_of(board), on_the_clock(board.elapsed));
  const std::size_t width = std::min<std::size_t>(columns - std::min(columns, text.size() + 3), 50);
  if (width < 5) return {pace_of(board)};
  const auto filled =
      static_cast<std::size_t>(std::clamp(board.done, 0.0, 1.0) * static_cast<double>(width));
  return {
      fmt::format("[{}{}] {}", std::string(filled, '#'), std::string(width - filled, '-'), text)};
}

/// "idle", "trial 3", or for shares "trials 3,8 (50%)".
std::string use_of(const Board::Gpu& gpu) {
  constexpr std::size_t kMostNamed = 4;
  if (gpu.trials.empty()) return "idle";
  std::string text = fmt::format("trial{} {}", gpu.trials.size() == 1 ? "" : "s", join(gpu.trials));
  if (gpu.trials.size() > kMostNamed) text = count_of(std::ssize(gpu.trials), "trial");
  const bool are_whole = gpu.share == static_cast<double>(gpu.trials.size());
  return are_whole ? text : fmt::format("{} ({:.0f}%)", text, 100 * gpu.share);
}

std::vector<Line> gpus_of(const Board& board, std::size_t columns) {
  std::vector<std::string> cells;
  for (const Board::Gpu& gpu : board.gpus)
    cells.push_back(fmt::format("GPU {}: {}", gpu.number, use_of(gpu)));
  for (const Board::Node& node : board.nodes)
    cells.push_back(fmt::format("{}: {} of {} GPUs", node.name, node.busy_gpus, node.gpus));
  std::size_t width = 20;
  for (const std::string& cell : cells) width = std::max(width, cell.size() + 2);
  const std::size_t per_line = std::max<std::size_t>(columns / width, 1);
  std::vector<Line> lines;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (i % per_line == 0) lines.emplace_back();
    lines.back().text += fmt::format("{:<{}}", cells[i], width);
  }
  return lines;
}

Style style_of(const Board::Row& row) {
  if (row.best) return Style::good;
  return row.state == TrialState::failed ? Style::bad : Style::plain;
}

/// As many rows as fit in `room` lines, the best first and the others by number.
std::vector<Line> table_of(const Board& board, std::size_t room) {
  std::vector<Board::Row> rows;
  std::size_t used = 2;  // The heading, and the count of the rest.
  for (const Board::Row& row : board.rows) {
    used += row.note.empty() ? 1 : 2;
    if (used > room) break;
    rows.push_back(row);
  }
  if (rows.empty()) return {};
  std::ranges::sort(rows, {}, [](const auto& row) {
    return std::tuple(!row.best, row.state != TrialState::running, row.state, row.trial);
  });

  constexpr std::size_t kWidestName = 16;
  std::vector<TableRow> cells{{"trial", "state", "iter"}};
  for (const std::string& name : board.metrics) cells[0].push_back(cut_to_width(name, kWidestName));
  if (!board.nodes.empty()) cells[0].emplace_back("node");
  cells[0].emplace_back("config");
  for (const Board::Row& row : rows) {
    TableRow& added = cells.emplace_back(
        TableRow{fmt::format("{}{}", row.trial, row.best ? " best" : ""),
                 std::string(to_string(row.state)), std::to_string(row.iterations)});
    added.insert(added.end(), row.values.begin(), row.values.end());
    if (!board.nodes.empty()) added.push_back(row.node.empty() ? "-" : row.node);
    added.push_back(row.config);
  }
  const std::string table = format_table(std::move(cells));
  const std::vector<std::string_view> texts = split(table, '\n');
  std::vector<Line> lines{{std::string(texts[0]), Style::strong}};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    lines.push_back({std::string(texts[i + 1]), style_of(rows[i])});
    if (!rows[i].note.empty()) lines.push_back({"  ^ " + rows[i].note, Style::faint});
  }
  if (const std::size_t rest = board.more_rows + board.rows.size() - rows.size())
    lines.push_back({fmt::format("and {} more, which 'corral status' lists", rest), Style::faint});
  return lines;
}

}  // namespace

std::string on_the_clock(Seconds time) {
  const auto seconds = static_cast<std::int64_t>(std::min(time.count(), 1e9));
  if (seconds < 3600) return fmt::format("{}:{:02}", seconds / 60, seconds % 60);
  return fmt::format("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

std::vector<Line> draw_board(const Board& board, TerminalSize size) {
  std::vector<Line> lines{{board.title + ": " + board.counts, Style::strong},
                          bar_of(board, size.columns)};
  const auto add = [&](const std::vector<Line>& more) {
    lines.insert(lines.end(), more.begin(), more.end());
  };
  std::vector<Line> gpus = gpus_of(board, size.columns);
  gpus.resize(std::min(gpus.size(), size.rows / 3));
  add(gpus);

  const std::size_t events = std::min({board.events.size(), kMostEvents, size.rows / 6});
  add(table_of(board, size.rows - std::min(size.rows, lines.size() + board.waits.size() + events)));
  for (const std::string& wait : board.waits) lines.push_back({wait});
  for (const std::string& event : std::span(board.events).last(events))
    lines.push_back({event, Style::faint});

  lines.resize(std::min(lines.size(), size.rows));
  for (Line& line : lines) line.text = cut_to_width(line.text, size.columns);
  return lines;
}

std::string format_board(const Board& board) {
  constexpr std::size_t kMostLines = 16;
  std::string text = fmt::format("{}: {}\n", pace_of(board), board.counts);
  for (const Line& line : table_of(board, kMostLines)) text += one_line(line.text) + "\n";
  for (const std::string& wait : board.waits) text += one_line(wait) + "\n";
  return text;
}

}  // namespace corral::detail
