#pragma once

#include "app/view/board.h"
#include "app/view/terminal.h"

namespace corral::detail {

/// "1:02:03", or "2:03".
std::string on_the_clock(Seconds time);

/// The board in at most `size.rows` lines, none wider than `size.columns`.
std::vector<Line> draw_board(const Board& board, TerminalSize size);

/// The same for a log: how far the study is, and its trials, with no GPUs, bar or events.
std::string format_board(const Board& board);

}  // namespace corral::detail
