#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <set>
#include <sstream>

#include <fmt/core.h>
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include "runtime/error.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "study/spec/setting.h"

namespace corral::detail {
namespace {

bool is_digit(char letter) { return std::isdigit(static_cast<unsigned char>(letter)) != 0; }

bool is_quoted(const YAML::Node& scalar) {
  return scalar.Tag() == "!" || scalar.Tag().ends_with(":str");
}

/// Removes a leading "+" and the "_" between digits, which `parse_number` does not accept.
std::string digits_of(const std::string& typed) {
  std::string digits;
  for (std::size_t i = typed.starts_with('+') ? 1 : 0; i < typed.size(); ++i) {
    const bool separator =
        typed[i] == '_' && i > 0 && is_digit(typed[i - 1]) && is_digit(typed[i + 1]);
    if (!separator) digits += typed[i];
  }
  return digits;
}

/// The meaning of a scalar that has no quotes.
Value plain_value(const std::string& typed) {
  const std::string lower = lower_case(typed);
  if (lower == "true" || lower == "false") return lower == "true";
  const std::string digits = digits_of(typed);
  if (const auto whole = parse_number<std::int64_t>(digits)) return *whole;
  if (const auto number = parse_number<double>(digits); number && std::isfinite(*number))
    return *number;
  return typed;
}

Value value_of(const YAML::Node& scalar) {
  if (is_quoted(scalar)) return scalar.Scalar();
  Value value = plain_value(scalar.Scalar());
  const auto* whole = value.get_if<std::int64_t>();
  if (whole != nullptr && scalar.Tag().ends_with(":float")) return static_cast<double>(*whole);
  return value;
}

/// Whether all of the text is a number of this kind, and one that the type cannot hold.
template <class Number>
bool is_out_of_range(const std::string& digits) {
  Number number{};
  const char* const last = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), last, number);
  return error == std::errc::result_out_of_range && stop == last;
}

/// Configs are stored as JSON, which is UTF-8.
bool is_utf8(const std::string& text) { return find_invalid_utf8(text) == std::string::npos; }

constexpr const char* kNotUtf8 = "this text is not UTF-8; save the file in that encoding";

/// Why a config cannot hold this scalar as it was written, with the remedy. Empty if it can.
std::string problem_as_value(const YAML::Node& scalar) {
  const std::string& typed = scalar.Scalar();
  if (!is_utf8(typed)) return kNotUtf8;
  if (is_quoted(scalar)) return "";
  const std::string digits = lower_case(digits_of(typed));
  if (is_out_of_range<std::int64_t>(digits)) {
    return fmt::format(
        "{0} does not fit a signed 64-bit integer; give it as text, \"{0}\", and convert that in "
        "the trial",
        typed);
  }
  if (is_out_of_range<double>(digits))
    return fmt::format("{0} does not fit a 64-bit float; if it is text, write \"{0}\"", typed);
  if (digits == ".inf" || digits == "-.inf" || digits == ".nan") {
    return fmt::format(
        "{} is not finite, and a config holds only finite numbers; give it as text, such as "
        "\"inf\", and convert that in the trial",
        typed);
  }
  return "";
}

/// Why a config cannot hold this key of a map, with the remedy. Empty if it can.
std::string problem_as_key(const YAML::Node& key) {
  if (!is_utf8(key.Scalar())) return kNotUtf8;
  if (value_of(key).get_if<std::string>() != nullptr) return "";
  return fmt::format(
      "the key {0} is not text, and a config's keys are; write \"{0}\", or use a list of pairs",
      key.Scalar());
}

constexpr const char* kNoBreakSpace = "\u00a0";
constexpr const char* kReplaceNoBreakSpaces =
    "YAML does not take a no-break space (U+00A0) for a space; replace it with a plain one, or "
    "quote the text if it belongs there";
constexpr const char* kReplaceCarriageReturns =
    "a line ends in a carriage return (U+000D) alone; save the file with LF or CRLF line ends";

/// Text pasted from a web page or a paper has characters that only look like YAML's, and would
/// silently turn a number or a key into other text. Returns the problem with its remedy, or "".
std::string_view lookalike_in(const YAML::Node& scalar) {
  if (is_quoted(scalar)) return "";
  const std::string& typed = scalar.Scalar();
  if (typed.find(kNoBreakSpace) != std::string::npos) return kReplaceNoBreakSpaces;
  if (typed.find('\r') != std::string::npos) return kReplaceCarriageReturns;
  constexpr std::string_view kMinusSign = "\u2212";
  if (typed.starts_with(kMinusSign) &&
      parse_number<double>(digits_of(typed.substr(kMinusSign.size()))))
    return "this number starts with a minus sign (U+2212), which YAML reads as text; type '-'";
  return "";
}

/// The likely remedy for a syntax error in `text`.
std::string_view syntax_hint(const std::string& text) {
  const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if (has(kNoBreakSpace)) return kReplaceNoBreakSpaces;
  if (has("\n\t")) return "indent with spaces, not tabs";
  if (has(std::string(2, '\0'))) return "this is binary data, and a study file is text";
  return "check the indentation, brackets and quotes here and just above";
}

/// JSON, as Python writes it, spells a character above U+FFFF as a pair of escapes, which YAML does
/// not allow. This gives such text with the characters themselves, and any other text as it is.
std::string without_surrogate_pairs(const std::string& text) {
  static const RE2 up_to_a_pair(R"(((?:[^\\]|\\[\s\S])*?)((?i:\\ud[89ab]..\\ud[c-f]..)))",
                                RE2::Latin1);
  if (!is_json(text)) return text;
  std::string plain;
  re2::StringPiece rest(text);
  for (std::string before, pair; RE2::Consume(&rest, up_to_a_pair, &before, &pair);)
    plain.append(before).append(from_json(fmt::format(R"("{}")", pair)).to_string());
  return plain.append(rest.data(), rest.size());
}

/// Whether the comma between two items of a list lies inside one number, as in 1,000 or 0,01. YAML
/// would split it in silence.
bool comma_splits_a_number(const YAML::Node& before, const YAML::Node& after) {
  const auto is_bare_digits = [](const YAML::Node& item) {
    if (!item.IsScalar() || is_quoted(item)) return false;
    const std::string_view typed = item.Scalar();
    return !typed.empty() &&
           std::ranges::all_of(typed.substr(typed.starts_with('-') ? 1 : 0), is_digit);
  };
  const auto is_padded = [](const std::string& digits) {
    return digits.size() > 1 && digits[0] == '0';
  };
  return is_bare_digits(before) && is_bare_digits(after) &&
         after.Mark().pos == before.Mark().pos + std::ssize(before.Scalar()) + 1 &&
         is_padded(after.Scalar()) && !is_padded(before.Scalar());
}

/// yaml-cpp takes a stray comma at the top level for an endless run of empty documents.
class StrayCommaCheck final : public YAML::EventHandler {
 public:
  explicit StrayCommaCheck(const std::string& text) {
    std::istringstream stream(text);
    for (YAML::Parser parser(stream); parser.HandleNextDocument(*this);) {
    }
  }

  using Mark = const YAML::Mark&;
  using Tag = const std::string&;

  void OnDocumentStart(Mark mark) override {
    if (std::exchange(start_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "a stray comma or bracket");
  }
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Tag, YAML::anchor_t, const std::string&) override {}
  void OnSequenceStart(Mark, Tag, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Tag, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

 private:
  std::optional<int> start_;
};

}  // namespace

/// Copies yaml-cpp's graph, in which aliases share nodes and may form cycles, into a bounded tree.
class SettingBuilder {
 public:
  /// `with_lines` is false for an override, whose messages give no line number.
  SettingBuilder(std::string source, bool with_lines)
      : source_(std::move(source)), with_lines_(with_lines) {}

  void read(const std::string& text, Setting& target) {
    std::vector<YAML::Node> documents;
    try {
      const std::string yaml = without_surrogate_pairs(text);
      const StrayCommaCheck commas(yaml);
      documents = YAML::LoadAll(yaml);
    } catch (const YAML::DeepRecursion& error) {
      fail_at(error.mark, too_deep());
    } catch (const YAML::Exception& error) {
      fail_at(error.mark, fmt::format("{}; {}", error.msg, syntax_hint(text)));
    }
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1)
      fail_at(documents[1].Mark(), "a second document starts here; keep one study in a file");
    if (!documents.empty()) build(documents[0], 0, target);
  }

 private:
  static std::string too_deep() {
    return fmt::format("values are nested more than {} deep, or an alias contains itself",
                       kMaxStudyNesting);
  }

  std::string location_of(const YAML::Mark& mark) const {
    return with_lines_ ? fmt::format("{}:{}", source_, std::max(mark.line, 0) + 1) : source_;
  }

  [[noreturn]] void fail_at(const YAML::Mark& mark, const std::string& problem) const {
    throw InvalidInput(location_of(mark) + ": " + problem);
  }

  /// Refuses a node that passes a limit on nesting or size, or has a misleading character.
  void check(const YAML::Node& node, int depth) {
    constexpr std::size_t kMaxTextBytes = 16 * kMaxStudyFileBytes;
    if (depth > kMaxStudyNesting) fail_at(node.Mark(), too_deep());
    if (node.IsScalar()) {
      text_bytes_ += node.Scalar().size();
      if (const std::string_view problem = lookalike_in(node); !problem.empty())
        fail_at(node.Mark(), std::string(problem));
    }
    if (++values_ > kMaxStudyValues || text_bytes_ > kMaxTextBytes) {
      fail_at(
          node.Mark(),
          fmt::format("with its aliases expanded, the study has more than {} values or {} of text",
                      kMaxStudyValues, format_bytes(kMaxTextBytes)));
    }
  }

  void build(const YAML::Node& node, int depth, Setting& target) {
    check(node, depth);
    if (node.IsScalar()) {
      target.typed_ = node.Scalar();
      target.scalar_ = value_of(node);
      target.value_problem_ = problem_as_value(node);
    } else if (node.IsSequence()) {
      target.kind_ = Setting::Kind::list;
      std::optional<YAML::Node> previous;
      for (const auto& item : node) {
        if (previous && comma_splits_a_number(*previous, item)) {
          fail_at(item.Mark(),
                  fmt::format("{},{} would be read as two values; write a number with no comma in "
                              "it, as in 1000 or 0.01, and put a space after a comma between two",
                              previous->Scalar(), item.Scalar()));
        }
        previous.emplace(item);
        Setting& element = target.children_.emplace_back();
        element.location_ = location_of(item.Mark());
        element.key_ = target.key_;
        build(item, depth + 1, element);
      }
    } else if (node.IsMap()) {
      target.kind_ = Setting::Kind::map;
      std::set<std::string> names;
      add_entries(node, depth, names, target);
    }
  }

  /// Leaves out keys that are in `taken`: a map's own win over those that `<<` merges in.
  void add_entries(const YAML::Node& map, int depth, std::set<std::string>& taken,
                   Setting& target) {
    constexpr std::size_t kLongestKey = 200;
    std::set<std::string> own;
    std::vector<YAML::Node> merged;
    for (const auto& entry : map) {
      check(entry.first, depth);
      if (!entry.first.IsScalar() || entry.first.Scalar().size() > kLongestKey)
        fail_at(entry.first.Mark(), "a key must be a plain, short name");
      const std::string& name = entry.first.Scalar();
      if (!own.insert(name).second)
        fail_at(entry.first.Mark(), fmt::format("'{}' is given twice; keep one", name));
      const bool merges = name == "<<" && !is_quoted(entry.first);
      if (merges && entry.second.IsSequence()) {
        for (const auto& item : entry.second) merged.push_back(item);
      } else if (merges) {
        merged.push_back(entry.second);
      } else if (taken.insert(name).second) {
        if (target.value_problem_.empty()) target.value_problem_ = problem_as_key(entry.first);
        build(entry.second, depth + 1, target.child(name, location_of(entry.first.Mark())));
      }
    }
    for (const YAML::Node& other : merged) {
      check(other, depth + 1);
      if (!other.IsMap()) fail_at(other.Mark(), "'<<' merges only maps");
      add_entries(other, depth + 1, taken, target);
    }
  }

  std::string source_;
  bool with_lines_;
  int values_ = 0;
  std::size_t text_bytes_ = 0;
};

Setting Setting::parse(const std::string& text, const std::string& source) {
  Setting root;
  root.location_ = source + ":1";
  // yaml-cpp 0.7 would read such a file as one line, and so perhaps as one comment.
  if (text.find('\n') == std::string::npos && trim(text).find('\r') != std::string::npos)
    root.fail(kReplaceCarriageReturns);
  SettingBuilder(source, /*with_lines=*/true).read(text, root);
  return root;
}

std::string& origin_of_overrides() {
  static std::string origin = "command line";
  return origin;
}

void Setting::override_with(const std::string& assignment) {
  const std::string& location = origin_of_overrides();
  const std::size_t equals = assignment.find('=');
  const std::vector<std::string_view> path =
      split(std::string_view(assignment).substr(0, equals), '.');
  if (equals == std::string::npos || std::ranges::count(path, "") > 0 ||
      std::ssize(path) > kMaxStudyNesting) {
    throw InvalidInput("--set " + assignment +
                       ": expected key=value, as in --set stop.iterations=10");
  }
  Setting* target = this;
  for (auto next = path.begin(); next != path.end(); ++next) {
    std::string_view step = *next;
    if (target->kind_ != Kind::map) target->reset(Kind::map, location);
    // A group's parameters are named without the word "group".
    const auto group = std::ranges::find(target->children_, "group", &Setting::name_);
    if (group != target->children_.end() && group->is_map() && step != "group" && step != "when")
      target = &*group;
    // A key may have dots of its own, as a parameter's name does.
    for (auto last = path.end() - 1; last > next; --last) {
      const std::string_view dotted(step.begin(), last->end());
      if (std::ranges::count(target->children_, dotted, &Setting::name_) == 0) continue;
      step = dotted;
      next = last;
    }
    // There is one searcher and one policy, so naming another replaces it.
    const bool is_algorithm = target->key_ == "search" || target->key_ == "policy";
    if (is_algorithm)
      std::erase_if(target->children_, [&](const Setting& other) { return other.name_ != step; });
    const auto found = std::ranges::find(target->children_, trim(step), &Setting::name_);
    target = found == target->children_.end() ? &target->child(std::string(trim(step)), location)
                                              : &*found;
  }
  target->reset(Kind::scalar, location);
  SettingBuilder(location, /*with_lines=*/false).read(assignment.substr(equals + 1), *target);
}

Setting& Setting::child(const std::string& name, const std::string& location) {
  Setting& added = children_.emplace_back();
  added.location_ = location;
  added.name_ = name;
  added.key_ = key_.empty() ? name : key_ + "." + name;
  return added;
}

void Setting::reset(Kind kind, const std::string& location) {
  kind_ = kind;
  location_ = location;
  typed_.clear();
  scalar_ = {};
  value_problem_.clear();
  children_.clear();
}

}  // namespace corral::detail
