#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/clock.h"

namespace corral::detail {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

/// Splits at every `separator`, keeping empty pieces. The views point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);

/// Splits at runs of white space. The views point into `text`.
std::vector<std::string_view> split_words(std::string_view text);

std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");
std::string join(const std::vector<int>& items, std::string_view separator = ",");

/// Parses all of `text` as a number. Returns nothing if it is not one, or is out of range.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const char* const first = text.data();
  const char* const last = first + text.size();
  const auto [stop, error] = std::from_chars(first, last, number);
  if (error != std::errc() || stop != last) return std::nullopt;
  return number;
}

/// The shortest exact form of a finite number that JSON, PyYAML and argparse all read as a float:
/// "0.0", "-0.00001" or "1.0e+30".
std::string float_text(double number);

/// "1 GPU", "2 GPUs".
std::string count_of(std::int64_t count, std::string_view noun);

/// "1.5 GiB".
std::string format_bytes(std::uint64_t bytes);

/// Reads a size with a unit, such as "16GiB", "16 GB" or "512M". A lone letter is a binary unit.
std::optional<std::uint64_t> parse_bytes(std::string_view text);

/// "0.5 s", "12 min", "1.5 h".
std::string format_duration(Seconds duration);

/// Reads "90" (seconds), "1.5h", "10 min", "1h30m" or "1:30:00".
std::optional<Seconds> parse_duration(std::string_view text);

/// Whether `text` holds any of the lower-case `phrases`, in any case.
bool mentions(std::string_view text, std::initializer_list<std::string_view> phrases);

/// The end of an error message about an unknown `word`: "did you mean 'x'?" if one of `known` is
/// spelt nearly the same, and otherwise a list of all of `known`.
std::string suggest(std::string_view word, const std::vector<std::string>& known);

/// Quotes `text` if a shell would not otherwise read it as one word.
std::string shell_word(const std::string& text);

/// The text without the escape sequences that colour text or move the cursor.
std::string without_colours(std::string_view text);

/// The offset of the first byte that is not part of a valid UTF-8 character, or npos.
std::size_t find_invalid_utf8(std::string_view text);

/// The text with U+FFFD for each byte that is not part of a valid UTF-8 character.
std::string valid_utf8(std::string_view text);

/// Removes the first character from UTF-8 `text`, which must not be empty, and returns the number
/// of columns that the character takes on a terminal.
std::size_t take_character_width(std::string_view& text);

/// The text with "\n" for every kind of line end, and without invisible characters such as a
/// byte-order mark. Throws Error unless it is valid UTF-8.
std::string normalized_text(std::string_view utf8);

/// The text made safe for a terminal. Invalid UTF-8 becomes U+FFFD. Control characters other than
/// newline, and characters that change the direction of writing, become spaces.
std::string printable(std::string_view text);

template <class Map>
std::vector<std::string> keys_of(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.emplace_back(entry.first);
  return keys;
}

}  // namespace corral::detail
