#include "study/kinds/command/placeholders.h"

#include <algorithm>
#include <cctype>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/json.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

using Lookup = std::function<std::optional<std::string>(std::string_view name)>;

/// The name in the `{name}` that `text` starts with, or nothing. "{3}" is left to regexes.
std::string_view name_at(std::string_view text) {
  if (!text.starts_with('{')) return {};
  text.remove_prefix(1);
  const auto in_name = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter > 127 ||
           std::string_view("_.-/").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  const std::string_view name(text.begin(), std::ranges::find_if_not(text, in_name));
  const bool has_letter = name.find_first_not_of("0123456789.-/") != std::string_view::npos;
  const bool is_range = name.find("..") != std::string_view::npos;
  return has_letter && !is_range && text.substr(name.size()).starts_with('}') ? name : "";
}

/// Nothing if `value_of` gives nothing for one of its names.
std::optional<std::string> expand(std::string_view word, const Lookup& value_of) {
  std::string filled;
  while (!word.empty()) {
    const std::string_view name = name_at(word);
    const std::string_view inner = name_at(word.substr(1));
    std::size_t taken = 1;
    if (!inner.empty() && word[0] == '$') {
      taken = inner.size() + 3;
      filled += word.substr(0, taken);
    } else if (!inner.empty() && word[0] == '{' && word.substr(inner.size() + 3).starts_with('}')) {
      taken = inner.size() + 4;
      filled += word.substr(1, taken - 2);
    } else if (!name.empty()) {
      const std::optional<std::string> value = value_of(name);
      if (!value) return std::nullopt;
      taken = name.size() + 2;
      filled += *value;
    } else {
      filled += word[0];
    }
    word.remove_prefix(taken);
  }
  return filled;
}

}  // namespace

void check_placeholders(std::string_view word, const Space& space) {
  if (word.find('\0') != std::string_view::npos)
    throw InvalidInput("a word cannot hold a zero byte");
  Config known{{"trial_id", 0}, {"trial_dir", 0}, {"trial_port", 0}};
  for (const auto& [name, parameter] : space) {
    known.set(name, value_at(parameter.domain, 0));  // If it is a map, its keys can be named too.
  }
  expand(word, [&](std::string_view name) {
    if (known.contains(name)) return "";
    throw InvalidInput(
        fmt::format("{{{0}}} names no parameter; {1} (for the text itself, write {{{{{0}}}}})",
                    name, suggest(name, keys_of(known.flattened()))));
  });
}

bool has_placeholders(std::string_view word) {
  return expand(word, [](std::string_view) { return std::nullopt; }) != word;
}

Placeholders::Placeholders(Config config, int trial, const std::filesystem::path& folder,
                           std::optional<int> port)
    : values_(std::move(config)) {
  values_.set("trial_id", trial);
  values_.set("trial_dir", folder.string());
  values_.set("trial_port", port ? Value(*port) : Value("{trial_port}"));
}

Command Placeholders::fill(const Command& command) const {
  Command filled;
  bool after_flag = false;
  for (const std::string& word : command) {
    if (const std::optional<std::string> text = fill(std::string_view(word))) {
      filled.push_back(*text);
      after_flag = word.starts_with('-') && word.find('=') == std::string::npos;
    } else if (std::exchange(after_flag, false) && name_at(word).size() + 2 == word.size()) {
      filled.pop_back();
    }
  }
  return filled;
}

Environment Placeholders::fill(const Environment& variables) const {
  Environment filled;
  for (const auto& [name, word] : variables) {
    if (const std::optional<std::string> text = fill(std::string_view(word))) filled[name] = *text;
  }
  return filled;
}

std::optional<std::string> Placeholders::fill(std::string_view word) const {
  return expand(word, [&](std::string_view name) -> std::optional<std::string> {
    if (!values_.contains(name)) return std::nullopt;
    const auto value = values_.get<Value>(name);
    // Without ".0", so that 1e3 suits an option that takes an integer.
    if (const auto* number = value.get_if<double>()) return fmt::format("{}", *number);
    return value.get_if<std::string>() == nullptr ? to_json(value) : value.to_string();
  });
}

}  // namespace corral::detail
