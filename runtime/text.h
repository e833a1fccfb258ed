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

/// The number that the whole of `text` spells, if it does.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const char* const first = text.data();
  const char* const last = first + text.size();
  const auto [stop, error] = std::from_chars(first, last, number);
  if (error != std::errc() || stop != last) return std::nullopt;
  return number;
}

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

/// "did you mean 'x'?" if one of `known` is a likely spelling of `word`, else the list of them.
std::string suggest(std::string_view word, const std::vector<std::string>& known);

/// Quoted if need be, so that a shell reads it back as this one word.
std::string shell_word(const std::string& text);

/// Without the escape sequences that colour text or move the cursor.
std::string without_colours(std::string_view text);

/// Takes the first letter off UTF-8 text, which must not be empty. A byte that begins none gives
/// U+FFFD.
char32_t take_letter(std::string_view& text);

/// Valid UTF-8, with spaces for the letters that could steer a terminal: control characters other
/// than newline, and those that turn the direction of writing.
std::string printable(std::string_view text);

template <class Map>
std::vector<std::string> keys_of(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.emplace_back(entry.first);
  return keys;
}

}  // namespace corral::detail
