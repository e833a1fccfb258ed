#include "study/kinds/command/placeholders.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "tuning/plan/from_study.h"
#include "tuning/search/axes.h"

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

Config with_own_names(const TrialValues& values) {
  Config named = values.config;
  named.set("trial_id", values.trial);
  named.set("trial_dir", values.folder.string());
  named.set("trial_port", values.port ? Value(*values.port) : Value("{trial_port}"));
  // A study from before these names may have parameters that are so named.
  const Value::Map later{{"trial_seed", values.short_seed()},
                         {"source_dir", values.source.string()},
                         {"trial_checkpoint", values.checkpoint.string()}};
  for (const auto& [name, value] : later) {
    if (!named.contains(name)) named.set(name, value);
  }
  return named;
}

}  // namespace

void check_placeholders(std::string_view word, const Space& space) {
  if (word.find('\0') != std::string_view::npos)
    throw InvalidInput("a word cannot hold a zero byte");
  Config known = with_own_names({});
  // If a value is a map, its keys can be named too.
  for (const auto& [name, parameter] : space)
    set_parameter(known, name, value_at(parameter.domain, 0), space);
  for (const std::string& name : placeholders_in(word)) {
    if (known.contains(name)) continue;
    throw InvalidInput(
        fmt::format("{{{0}}} names no parameter; {1} (for the text itself, write {{{{{0}}}}})",
                    name, suggest(name, keys_of(known.flattened()))));
  }
}

std::set<std::string> placeholders_in(std::string_view word) {
  std::set<std::string> names;
  expand(word, [&](std::string_view name) { return *names.emplace(name).first; });
  return names;
}

std::optional<std::string> sole_placeholder(std::string_view word) {
  const std::string_view name = name_at(word);
  if (name.empty() || name.size() + 2 != word.size()) return std::nullopt;
  return std::string(name);
}

TrialValues TrialValues::of(const Study& study, int trial, Config config,
                            std::filesystem::path folder) {
  return {
      .config = std::move(config),
      .trial = trial,
      .folder = std::move(folder),
      .seed = seed_of_trial(study, trial),
      .source = std::filesystem::weakly_canonical(std::filesystem::absolute(study.directory / ".")),
      .as_integers = study.as_integers};
}

Placeholders::Placeholders(TrialValues values)
    : values_(std::move(values)), named_(with_own_names(values_)) {}

std::optional<Value> Placeholders::value_of(std::string_view name) const {
  if (!named_.contains(name)) return std::nullopt;
  return typed(name, named_.get<Value>(name));
}

std::string Placeholders::text_of(std::string_view name, const Value& value) const {
  return value.get_if<std::string>() == nullptr ? to_json(typed(name, value)) : value.to_string();
}

std::optional<std::string> Placeholders::fill(std::string_view word) const {
  return expand(word, [&](std::string_view name) -> std::optional<std::string> {
    const std::optional<Value> value = value_of(name);
    return value ? std::optional(text_of(name, *value)) : std::nullopt;
  });
}

Environment Placeholders::fill(const Environment& variables) const {
  Environment filled;
  for (const auto& [name, word] : variables) {
    if (const std::optional<std::string> text = fill(std::string_view(word))) filled[name] = *text;
  }
  return filled;
}

Value Placeholders::typed(std::string_view name, const Value& value) const {
  const auto* number = value.get_if<double>();
  const bool is_whole =
      number != nullptr && std::trunc(*number) == *number && std::abs(*number) < 1e16;
  if (!is_whole || std::ranges::count(values_.as_integers, name) == 0) return value;
  return static_cast<std::int64_t>(*number);
}

std::string literally(std::string_view text) {
  std::string word;
  while (!text.empty()) {
    const std::string_view name = word.ends_with('$') ? "" : name_at(text);
    const std::string_view taken = text.substr(0, name.empty() ? 1 : name.size() + 2);
    word += name.empty() ? std::string(taken) : "{" + std::string(taken) + "}";
    text.remove_prefix(taken.size());
  }
  return word;
}

}  // namespace corral::detail
