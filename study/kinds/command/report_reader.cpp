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

/// The number that all of the text spells, bare or in one of the wrappers that array libraries
/// print. Takes nan and inf in any case, and .5 as bc prints it.
std::optional<double> number_spelled(std::string_view text) {
  // A pattern that stops at a space captures only the start of tensor(0.5, device='cuda:0').
  static const RE2 wrapper(R"((?:tensor|tf\.Tensor|[Aa]rray|(?:np|numpy)\.(?:float|u?int|bool)\w*))"
                           R"(\(\[*([^\[\](),]+)(?:\]*\)?,?|\]*,\s*\w+=.*))");
  std::string inside;
  if (RE2::FullMatch(re2::StringPiece(text.data(), text.size()), wrapper, &inside)) text = inside;
  text = trim(text);
  const std::string word = lower_case(text.substr(text.starts_with('+') ? 1 : 0));
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  if (word == "null" || word == "none") return NAN;
  return parse_number<double>(word);
}

/// As `number_spelled`. A greedy pattern often captures the quotes, brackets or comma around it
/// too.
std::optional<double> number_captured(std::string_view text) {
  text = trim(text);
  if (text.ends_with(',') && text.rfind('[') + 1 > text.rfind(']') + 1)
    return std::nullopt;  // It is the first of several.
  text.remove_prefix(std::min(text.find_first_not_of("'\"([{"), text.size()));
  return number_spelled(text.substr(0, text.find_last_not_of("'\".,;%)]}") + 1));
}

bool in_word(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '+' || letter == '-' || letter == '.' ||
         letter == '_';
}

/// Takes the bare word that `text` starts with, and the arguments of a call that it names.
std::string_view take_word(std::string_view& text) {
  std::size_t end = std::ranges::find_if_not(text, in_word) - text.begin();
  for (int depth = 0; end < text.size() && (depth > 0 || text[end] == '(');) {
    depth += (text[end] == '(' ? 1 : 0) - (text[end] == ')' ? 1 : 0);
    if (++end; depth == 0) break;
  }
  const std::string_view word = text.substr(0, end);
  text.remove_prefix(end);
  return word;
}

/// Takes the text in either kind of quotes that `text` starts with, and gives it as JSON would.
std::string take_quoted(std::string_view& text) {
  std::string inside;
  std::size_t at = 1;
  for (; at < text.size() && text[at] != text[0]; ++at) {
    if (text[at] == '"') inside += '\\';
    // JSON lacks some of Python's escapes. Only a key's letters could matter, and not such ones.
    if (text[at] == '\\' && text.substr(at + 1, 1).find_first_of("'x") == 0) ++at;
    if (text[at] == '\\') inside += text[at++];
    inside += text.substr(at, 1);
  }
  text.remove_prefix(std::min(at + 1, text.size()));
  return inside;
}

/// Puts every bare word in quotes, and makes Python's quotes and tuples JSON's. What Python and
/// printf write for a number is then text to the JSON parser, which would refuse half of it. What
/// follows the object is left out.
std::string with_all_quoted(std::string_view text) {
  std::string json;
  for (int depth = 0; !text.empty() && (depth > 0 || json.empty());) {
    const char letter = text[0];
    if (in_word(letter)) {
      json += to_json(std::string(take_word(text)));
    } else if (letter == '"' || letter == '\'') {
      json.append(1, '"').append(take_quoted(text)).append(1, '"');
    } else {
      const std::size_t bracket = std::string_view("()").find(letter);
      json += bracket == std::string_view::npos ? letter : "[]"[bracket];
      depth += (letter == '{' ? 1 : 0) - (letter == '}' ? 1 : 0);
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

/// The line from the brace that follows the mark. A progress bar or a logger may come before that,
/// and the logger may be named corral too. Empty if the line is no report.
std::string object_after_mark(std::string_view line) {
  static const RE2 shell_trace(R"(\++ )");
  static const RE2 mark(R"(corral:\s*(\{.*))");
  re2::StringPiece text(line.data(), line.size());
  std::string object;
  if (line.find(kMark) == std::string_view::npos || RE2::Consume(&text, shell_trace) ||
      !RE2::PartialMatch(text, mark, &object))
    return "";
  // A logger that quotes its message has escaped the quotes in it.
  if (object.starts_with(R"({\")")) RE2::GlobalReplace(&object, R"(\\(["\\]))", R"(\1)");
  return object;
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
  std::string plain = valid_utf8(without_colours(line));
  std::erase(plain, '\b');  // Keras draws its progress bar with these.
  const std::string_view text = trim(plain);
  const std::string object = object_after_mark(text);
  if (object.empty()) return match(plain);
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
    const auto number = number_captured(captured);
    if (!number) {
      throw Error(fmt::format("metric_pattern captures '{}', which is not a number, from '{}'",
                              excerpt_of(captured), excerpt_of(line)));
    }
    metrics[name] = *number;
  }
  return metrics;
}

}  // namespace corral::detail
