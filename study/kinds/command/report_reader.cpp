#include "study/kinds/command/report_reader.h"

#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/json.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr std::string_view kMark = "corral:";

std::string excerpt_of(std::string_view line) {
  constexpr std::size_t kLongestQuote = 200;
  return std::string(line.substr(0, kLongestQuote));
}

/// Takes nan and inf in any case, .5 as bc prints it, and tensor(0.5) as PyTorch does. A greedy
/// pattern often captures the comma or the bracket after the number too.
std::optional<double> number_spelled(std::string_view text) {
  text = text.substr(text.find_last_of("([") + 1);
  text = trim(text.substr(0, text.find_last_not_of(".,;%)]}") + 1));
  const std::string word = lower_case(text.substr(text.starts_with('+') ? 1 : 0));
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  if (word == "null" || word == "none") return NAN;
  return parse_number<double>(word);
}

bool in_word(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '+' || letter == '-' || letter == '.' ||
         letter == '_';
}

/// Takes the bare word that `text` starts with. Of np.float64(0.5) or tensor(0.5, device='cuda:0'),
/// it takes all and gives the first argument.
std::string_view take_word(std::string_view& text) {
  const std::string_view word(text.begin(), std::ranges::find_if_not(text, in_word));
  text.remove_prefix(word.size());
  const std::size_t end = text.starts_with('(') ? text.find(')') : std::string_view::npos;
  if (end == std::string_view::npos) return word;
  const std::string_view argument = split(text.substr(1, end - 1), ',')[0];
  text.remove_prefix(end + 1);
  return argument;
}

/// Takes the text in either kind of quotes that `text` starts with, and gives it as JSON would.
std::string take_quoted(std::string_view& text) {
  std::string inside;
  std::size_t at = 1;
  for (; at < text.size() && text[at] != text[0]; ++at) {
    if (text[at] == '"') inside += '\\';
    if (text[at] == '\\') inside += text[at++];
    inside += text.substr(at, 1);
  }
  text.remove_prefix(std::min(at + 1, text.size()));
  return inside;
}

/// Puts every bare word in quotes, and makes Python's quotes and tuples JSON's. What Python and
/// printf write for a number is then text to the JSON parser, which would refuse half of it.
std::string with_all_quoted(std::string_view text) {
  std::string json;
  while (!text.empty()) {
    const char letter = text[0];
    if (in_word(letter)) {
      json.append(1, '"').append(take_word(text)).append(1, '"');
    } else if (letter == '"' || letter == '\'') {
      json.append(1, '"').append(take_quoted(text)).append(1, '"');
    } else {
      const std::size_t bracket = std::string_view("()").find(letter);
      json += bracket == std::string_view::npos ? letter : "[]"[bracket];
      text.remove_prefix(1);
    }
  }
  return json;
}

Metrics metrics_of_object(std::string_view object) {
  Metrics metrics;
  for (const auto& [name, value] : object_in(from_json(with_all_quoted(object))).flattened()) {
    const auto* text = value.get_if<std::string>();
    if (const auto number = text == nullptr ? std::nullopt : number_spelled(*text))
      metrics[name] = *number;
  }
  return metrics;
}

}  // namespace

void LineSplitter::feed(std::string_view bytes, const Take& take) {
  while (!bytes.empty()) {
    const std::string_view piece(bytes.begin(), std::ranges::find_if(bytes, [](char letter) {
                                   return letter == '\n' || letter == '\r';
                                 }));
    overlong_ = overlong_ || partial_.size() + piece.size() > kLongestLineBytes;
    if (!overlong_) partial_ += piece;
    if (piece.size() == bytes.size()) return;
    if (!std::exchange(overlong_, false) && !partial_.empty()) take(partial_);
    partial_.clear();
    bytes.remove_prefix(piece.size() + 1);
  }
}

ReportReader::ReportReader(const std::string& metric, const std::string& pattern) {
  if (pattern.empty()) return;
  pattern_ = std::make_shared<const RE2>(pattern, RE2::Quiet);
  if (!pattern_->ok()) {
    throw InvalidInput(fmt::format(
        "{}; the syntax is RE2's, which has no look-around, and names a group as (?P<name>...)",
        pattern_->error()));
  }
  metric_of_group_ = pattern_->CapturingGroupNames();
  if (pattern_->NamedCapturingGroups().contains(metric)) return;
  for (int group = 1; group <= pattern_->NumberOfCapturingGroups(); ++group) {
    if (metric_of_group_.try_emplace(group, metric).second) return;
  }
  throw InvalidInput(
      "no group captures the metric; put its number in brackets, as in 'loss: (\\S+)'");
}

std::optional<Metrics> ReportReader::read(std::string_view line) const {
  const std::string plain = without_colours(line);
  const std::string_view text = trim(plain);
  // A progress bar or a logger may come before the mark. The shell's trace of an echo is no report.
  const std::size_t mark = text.starts_with('+') ? std::string_view::npos : text.find(kMark);
  const std::string_view object =
      mark == std::string_view::npos ? "" : trim(text.substr(mark + kMark.size()));
  if (!object.starts_with('{')) return match(plain);
  try {
    return metrics_of_object(object);
  } catch (const Error&) {
    throw Error(fmt::format(
        R"(cannot read the report '{}'; print one JSON object on a line of its own, as in corral: {{"loss": 0.31}})",
        excerpt_of(text)));
  }
}

std::optional<Metrics> ReportReader::match(std::string_view line) const {
  if (!pattern_) return std::nullopt;
  const re2::StringPiece text(line.data(), line.size());
  if (!RE2::PartialMatch(text, *pattern_)) return std::nullopt;  // Far faster than capturing.
  std::vector<re2::StringPiece> groups(pattern_->NumberOfCapturingGroups() + 1);
  pattern_->Match(text, 0, text.size(), RE2::UNANCHORED, groups.data(),
                  static_cast<int>(groups.size()));
  Metrics metrics;
  for (const auto& [group, name] : metric_of_group_) {
    if (groups[group].data() == nullptr) continue;
    const std::string_view captured(groups[group].data(), groups[group].size());
    // A greedy group often takes the comma or the full stop after the number.
    const auto number = number_spelled(captured);
    if (!number) {
      throw Error(fmt::format("metric_pattern captures '{}', which is not a number, from '{}'",
                              excerpt_of(captured), excerpt_of(line)));
    }
    metrics[name] = *number;
  }
  return metrics;
}

}  // namespace corral::detail
