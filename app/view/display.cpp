#include "app/view/display.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "app/view/board_view.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr Seconds kFramePeriod{0.25};
constexpr Seconds kTimePerLine{10};
constexpr Seconds kLongestTablePeriod{600};
constexpr std::size_t kEventsKept = 8;

}  // namespace

Display::Display(BoardMaker boards, std::filesystem::path folder, bool quiet)
    : boards_(boards),
      folder_(std::move(folder)),
      quiet_(quiet),
      live_(!quiet && terminal_.is_live()),
      posts_(
          [this](const Board& board) {
            post_board(folder_, board);
            return std::monostate();
          },
          [] {}) {}

Display::~Display() {
  posts_.drain();
  remove_board(folder_);
}

void Display::print(const std::string& text) {
  if (!quiet_) terminal_.print(text);
}

void Display::say(const std::string& event) {
  remember(event);
  print(stamped(event) + "\n");
}

void Display::mention(const std::string& event) {
  remember(event);
  if (live_) return;
  if (lines_allowed_ < 1) {
    ++lines_left_out_;
    return;
  }
  --lines_allowed_;
  print(stamped(event) + "\n");
}

void Display::refresh() {
  const Seconds now = elapsed();
  if (now - last_frame_ < kFramePeriod) return;
  lines_allowed_ = std::min(lines_allowed_ + (now - std::exchange(last_frame_, now)) / kTimePerLine,
                            kBurstOfLines);
  Board board = boards_.make(now);
  board.events.assign(events_.begin(), events_.end());
  posts_.take();
  if (posts_.is_idle()) posts_.add(board);
  live_ = !quiet_ && terminal_.is_live();
  if (live_) {
    terminal_.draw(draw_board(board, terminal_.size()));
  } else if (now >= next_table_ && std::exchange(table_is_stale_, false)) {
    next_table_ = now + std::min(now, kLongestTablePeriod);
    log_table(board);
  }
}

void Display::log_table(const Board& board) {
  std::string text = stamped(format_board(board)) + "\n";
  if (lines_left_out_ > 0)
    text += count_of(std::exchange(lines_left_out_, 0), "event") + " left out of this log\n";
  print(text);
}

std::string Display::stamped(const std::string& event) const {
  return fmt::format("[{:7.1f}s] {}", elapsed().count(), trim(event));
}

void Display::remember(const std::string& event) {
  events_.push_back(on_the_clock(elapsed()) + " " + std::string(split(event, '\n')[0]));
  if (events_.size() > kEventsKept) events_.pop_front();
}

}  // namespace corral::detail
