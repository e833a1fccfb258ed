#include "app/view/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/environment.h"
#include "runtime/error_stream.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr const char* kEraseBelow = "\r\x1b[J";

std::string styled(const Line& line) {
  static constexpr std::array kCodes{"", "\x1b[1m", "\x1b[2m", "\x1b[32m", "\x1b[31m"};
  if (line.style == Style::plain || !get_env("NO_COLOR").value_or("").empty()) return line.text;
  return kCodes.at(static_cast<std::size_t>(line.style)) + line.text + "\x1b[0m";
}

}  // namespace

std::string one_line(std::string_view text) {
  std::string line = printable(text);
  std::ranges::replace(line, '\n', ' ');
  return line;
}

std::size_t width_of(std::string_view text) {
  std::size_t columns = 0;
  while (!text.empty()) columns += take_character_width(text);
  return columns;
}

std::string cut_to_width(std::string_view text, std::size_t columns) {
  std::string line = one_line(text);
  line.erase(line.find_last_not_of(' ') + 1);
  if (width_of(line) <= columns) return line;
  const std::string dots(std::min<std::size_t>(columns, 2), '.');
  std::size_t kept = 0;
  std::string_view rest = line;
  for (std::size_t used = dots.size(); (used += take_character_width(rest)) <= columns;)
    kept = line.size() - rest.size();
  return line.substr(0, kept) + dots;
}

Terminal::~Terminal() {
  erase();
  flush_stderr_queue();
}

bool Terminal::is_live() const {
  const int fd = ::fileno(stream_);
  return ::isatty(fd) == 1 && ::tcgetpgrp(fd) == ::getpgrp() &&
         get_env("TERM").value_or("dumb") != "dumb";
}

TerminalSize Terminal::size() const {
  winsize window{};
  ::ioctl(::fileno(stream_), TIOCGWINSZ, &window);
  const TerminalSize usual;
  return {window.ws_col > 0 ? window.ws_col : usual.columns,
          (window.ws_row > 1 ? window.ws_row : usual.rows) - 1};
}

void Terminal::draw(const std::vector<Line>& lines) {
  if (lines.empty() || is_held_up()) return;
  // Wrapping is off meanwhile, in case this terminal takes some letter to be wider than we do. Each
  // line is erased just before it is written, which does not flicker.
  std::string frame = "\x1b[?7l\r";
  for (const Line& line : lines) frame += "\x1b[K" + styled(line) + "\r\n";
  write(frame + "\x1b[J\x1b[" + std::to_string(lines.size()) + "A\x1b[?7h");
  drawn_ = true;
}

void Terminal::print(std::string_view text) {
  erase();
  write(printable(text));
}

void Terminal::erase() {
  if (std::exchange(drawn_, false) && is_live()) write(kEraseBelow);
}

bool Terminal::is_held_up() const {
  pollfd writable{::fileno(stream_), POLLOUT, 0};
  return stream_ == stderr ? stderr_is_behind() : ::poll(&writable, 1, 0) != 1;
}

/// A closed terminal must not end the study, so failures pass.
void Terminal::write(const std::string& bytes) const {
  if (stream_ == stderr) {
    queue_for_stderr(bytes);
    return;
  }
  std::fwrite(bytes.data(), 1, bytes.size(), stream_);
  std::fflush(stream_);
}

}  // namespace corral::detail
