#include "runtime/text.h"

#include <re2/re2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <numeric>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "corral/error.h"

namespace corral::detail {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr char32_t kReplacementCharacter = 0xFFFD;

/// Control characters other than newline, line separators, and changes of the writing direction.
bool controls_terminal(char32_t code) {
  const auto within = [&](char32_t first, char32_t last) { return code >= first && code <= last; };
  return (code < 0x20 && code != '\n') || within(0x7F, 0x9F) || within(0x2028, 0x202E) ||
         within(0x2066, 0x2069);
}

/// Removes the first character from `text`, which must not be empty, and returns its code point.
/// If `text` does not start with valid UTF-8, it removes one byte and returns nothing.
std::optional<char32_t> take_code_point(std::string_view& text) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  text.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
  if (length < 0) return std::nullopt;
  return code;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

std::optional<double> seconds_in(std::string_view unit) {
  constexpr std::array<std::pair<std::string_view, double>, 5> kUnits{
      {{"ms", 1e-3},
       {"s sec secs second seconds", 1},
       {"m min mins minute minutes", 60},
       {"h hr hrs hour hours", 3600},
       {"d day days", 86400}}};
  for (const auto& [names, seconds] : kUnits) {
    if (std::ranges::count(split_words(names), unit) > 0) return seconds;
  }
  return std::nullopt;
}

}  // namespace

std::string_view trim(std::string_view text) {
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return lower;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (true) {
    const std::size_t end = text.find(separator);
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (text = trim(text); !text.empty(); text = trim(text.substr(words.back().size()))) {
    words.push_back(text.substr(0, text.find_first_of(kSpace)));
  }
  return words;
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  return fmt::format("{}", fmt::join(items, separator));
}

std::string join(const std::vector<int>& items, std::string_view separator) {
  return fmt::format("{}", fmt::join(items, separator));
}

std::string float_text(double number) {
  // PyYAML needs a point before an exponent, and argparse takes "-1.0e-05" for an option.
  const double size = std::abs(number);
  const bool is_plain = number <= 0 || (size >= 1e-12 && size < 1e16);
  std::array<char, 400> digits{};  // The smallest double has 324 decimals.
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

std::string count_of(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::array kUnits{"bytes", "KiB", "MiB", "GiB", "TiB", "PiB"};
  auto size = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return fmt::format("{:.4g} {}", size, kUnits.at(unit));
}

std::optional<std::uint64_t> parse_bytes(std::string_view text) {
  const std::string lower = lower_case(trim(text));
  const std::size_t unit_at = lower.find_first_of("bkmgt");
  if (unit_at == std::string::npos) return std::nullopt;
  const auto number = parse_number<double>(trim(std::string_view(lower).substr(0, unit_at)));
  const auto power = static_cast<double>(std::string_view("bkmgt").find(lower[unit_at]));
  const std::string suffix = lower.substr(unit_at + 1);
  const bool known =
      suffix.empty() || (power > 0 && (suffix == "b" || suffix == "i" || suffix == "ib"));
  if (!number || !known) return std::nullopt;
  const double bytes = *number * std::pow(suffix == "b" ? 1000.0 : 1024.0, power);
  if (std::isnan(bytes) || bytes < 0 || bytes > 1e18) return std::nullopt;
  return static_cast<std::uint64_t>(bytes);
}

std::string format_duration(Seconds duration) {
  const double seconds = duration.count();
  if (seconds < 120) return fmt::format("{:.3g} s", seconds);
  if (seconds < 7200) return fmt::format("{:.3g} min", seconds / 60);
  return fmt::format("{:.4g} h", seconds / 3600);
}

std::optional<Seconds> parse_duration(std::string_view text) {
  std::string lower = lower_case(trim(text));
  if (const auto clock = split(lower, ':'); clock.size() == 3)
    lower = fmt::format("{}h{}m{}s", clock[0], clock[1], clock[2]);
  if (parse_number<double>(lower)) lower += 's';
  double seconds = 0;
  std::string_view rest = lower;
  const auto take_until = [&](std::size_t end) {
    const std::string_view piece = rest.substr(0, end);
    rest.remove_prefix(piece.size());
    return trim(piece);
  };
  do {
    const auto number = parse_number<double>(take_until(rest.find_first_of("smhd")));
    const auto unit = seconds_in(take_until(rest.find_first_of("0123456789.")));
    if (!number || !unit || !std::isfinite(*number) || *number < 0) return std::nullopt;
    seconds += *number * *unit;
  } while (!rest.empty());
  return Seconds(seconds);
}

bool mentions(std::string_view text, std::initializer_list<std::string_view> phrases) {
  const std::string lower = lower_case(text);
  return std::ranges::any_of(
      phrases, [&](std::string_view phrase) { return lower.find(phrase) != std::string::npos; });
}

std::string suggest(std::string_view word, const std::vector<std::string>& known) {
  if (known.empty()) return "there are none";
  const auto distance = [typed = lower_case(word)](const std::string& candidate) {
    return edit_distance(typed, lower_case(candidate));
  };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  if (distance(nearest) <= (nearest.size() + 1) / 3) {
    return fmt::format("did you mean '{}'?", nearest);
  }
  return "choose from: " + join(known);
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("_-+=/.,:@%").find(letter) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

std::string without_colours(std::string_view text) {
  std::string plain(text);
  if (text.find('\x1b') == std::string_view::npos) return plain;
  // Latin-1 matches byte by byte, so the text need not be valid UTF-8.
  static const RE2 control_sequence(R"(\x1b\[[0-9;?]*[^0-9;?]?)", RE2::Latin1);
  RE2::GlobalReplace(&plain, control_sequence, "");
  return plain;
}

std::size_t find_invalid_utf8(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t offset = text.size() - rest.size();
    if (!take_code_point(rest)) return offset;
  }
  return std::string_view::npos;
}

std::string valid_utf8(std::string_view text) {
  std::string valid;
  for (std::size_t at = 0; (at = find_invalid_utf8(text)) != std::string_view::npos;
       text.remove_prefix(at + 1))
    valid.append(text.substr(0, at)).append("\uFFFD");
  return valid.append(text);
}

std::size_t take_character_width(std::string_view& text) {
  const char32_t code = take_code_point(text).value_or(kReplacementCharacter);
  return utf8proc_charwidth(static_cast<utf8proc_int32_t>(code));
}

std::string normalized_text(std::string_view utf8) {
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(utf8.data()), std::ssize(utf8),
                   &mapped, static_cast<utf8proc_option_t>(UTF8PROC_IGNORE | UTF8PROC_NLF2LF));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(mapped, std::free);
  if (size < 0) throw Error(utf8proc_errmsg(size));
  return {mapped, mapped + size};
}

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; }))
    return std::string(text);
  std::string safe;
  while (!text.empty()) {
    const std::string_view before = text;
    if (const std::optional<char32_t> code = take_code_point(text)) {
      safe += controls_terminal(*code) ? " " : before.substr(0, before.size() - text.size());
    } else {
      safe += "\uFFFD";
    }
  }
  return safe;
}

}  // namespace corral::detail
