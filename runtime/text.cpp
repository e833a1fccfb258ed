#include "corral/runtime/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

namespace corral::detail {
namespace {

constexpr std::string_view kSpace = " \t\r\n";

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

std::string printable(std::string_view text) {
  std::string safe(text);
  std::ranges::replace_if(
      safe, [](unsigned char letter) { return std::iscntrl(letter) != 0 && letter != '\n'; }, ' ');
  return safe;
}

}  // namespace corral::detail
