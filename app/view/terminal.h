#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

namespace corral::detail {

struct TerminalSize {
  std::size_t columns = 80;
  std::size_t rows = 24;
};

enum class Style : std::uint8_t { plain, strong, faint, good, bad };

struct Line {
  std::string text;
  Style style = Style::plain;
};

/// Printable, and with spaces for line ends.
std::string one_line(std::string_view text);

/// The columns that printable text takes on a terminal.
std::size_t width_of(std::string_view text);

/// As `one_line`, and cut to end in ".." if it is wider.
std::string cut_to_width(std::string_view text, std::size_t columns);

/// A stream, and if it is a terminal a view at its foot that is drawn again and again.
///
/// Between frames the cursor rests at the top of the view, and no mode is changed. So a resize that
/// rewraps lines cannot misplace the next frame, and a kill leaves the terminal usable.
///
/// A study runs beside stderr, so text for that stream is queued, and only destruction waits for
/// it.
class Terminal {
 public:
  explicit Terminal(std::FILE* stream) : stream_(stream) {}
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  /// Whether it can show a view now. A job in the background cannot.
  bool is_live() const;

  /// Of the view: a line less than the terminal has, so that drawing never scrolls it.
  TerminalSize size() const;

  /// Replaces the view. The lines must be printable and fit `size`. If the terminal is held up, as
  /// by Ctrl-S, it skips the frame rather than wait.
  void draw(const std::vector<Line>& lines);

  /// Prints text that stays, made printable, in place of the view.
  void print(std::string_view text);

 private:
  void erase();
  bool is_held_up() const;
  void write(const std::string& bytes) const;

  std::FILE* stream_;
  bool drawn_ = false;
};

}  // namespace corral::detail
