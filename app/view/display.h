#pragma once

#include <deque>
#include <filesystem>
#include <string>
#include <variant>

#include "app/view/board.h"
#include "app/view/terminal.h"
#include "runtime/work_queue.h"

namespace corral::detail {

/// A run's stderr. On a terminal it is a live view. Anywhere else it is plain lines, so few that a
/// study of days leaves a log that can be read. Quiet or not, it posts the board for watchers.
class Display {
 public:
  /// None of its methods waits for the terminal or the disk.
  Display(BoardMaker boards, std::filesystem::path folder, bool quiet);
  Display(const Display&) = delete;
  Display& operator=(const Display&) = delete;
  ~Display();

  /// Text that stays, as it is.
  void print(const std::string& text);

  /// An event that must be seen. It stays, after the time.
  void say(const std::string& event);

  /// An ordinary event. It passes through the live view, and a log leaves it out if there are many.
  void mention(const std::string& event);

  /// Something has been reported, so a log's next table would tell something new.
  void note_progress() { table_is_stale_ = true; }

  /// Call it often. It does nothing until a frame is due.
  void refresh();

 private:
  static constexpr double kBurstOfLines = 100;

  Seconds elapsed() const { return Clock::now() - started_; }
  std::string stamped(const std::string& event) const;
  void remember(const std::string& event);
  void log_table(const Board& board);

  BoardMaker boards_;
  std::filesystem::path folder_;
  bool quiet_;
  Terminal terminal_{stderr};
  bool live_;
  TimePoint started_ = Clock::now();
  Seconds last_frame_{};
  std::deque<std::string> events_;

  double lines_allowed_ = kBurstOfLines;
  int lines_left_out_ = 0;
  bool table_is_stale_ = false;
  Seconds next_table_{15};
  WorkQueue<Board, std::monostate> posts_;
};

}  // namespace corral::detail
