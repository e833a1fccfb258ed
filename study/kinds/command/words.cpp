#include "study/kinds/command/words.h"

#include <re2/re2.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "corral/codec.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "study/kinds/command/config_file.h"
#include "tuning/search/domain.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

/// The one parameter that a flag, a list or a number is made from.
std::optional<std::string> subject_of(const Config& map) {
  for (const char* key : {"if", "spread", "number"}) {
    if (map.contains(key)) return map.get<std::string>(key);
  }
  return std::nullopt;
}

bool is_flag(const std::string& word) {
  return word.starts_with('-') && word.find('=') == std::string::npos;
}

bool covers(const Names& names, const std::string& parameter) {
  return std::ranges::any_of(
      names, [&](const std::string& name) { return (parameter + ".").starts_with(name + "."); });
}

/// The parameters that a word for all of them leaves out: those that it lists, and those that have
/// a map of their own.
Names left_out_by(const Config& map, const Command& words) {
  const auto listed = map.get("except", std::vector<std::string>());
  Names names(listed.begin(), listed.end());
  for (const std::string& word : words) {
    if (const auto subject = subject_of(map_in_word(word).value_or(Config())))
      names.insert(*subject);
  }
  const Config given = object_in(map.get<Value>("set", Value::Map()));
  for (const auto& entry : given.entries()) {
    if (const auto name = sole_placeholder(entry.second.to_string())) names.insert(*name);
  }
  return names;
}

Value::Map parameters_for(const Config& map, const Command& words, const Placeholders& values) {
  const Names left_out = left_out_by(map, words);
  const Config& config = values.values().config;
  Value::Map parameters = config.flattened();
  // Leaving "optim" out leaves "optim.lr" out only if "optim" is a group.
  std::erase_if(parameters, [&](const auto& entry) {
    return std::ranges::any_of(left_out, [&](const std::string& name) {
      return entry.first == name ||
             (entry.first.starts_with(name + ".") &&
              config.get<Value>(name, Value()).get_if<Value::Map>() != nullptr);
    });
  });
  for (auto& [name, value] : parameters) value = values.value_of(name).value_or(value);
  return parameters;
}

bool is_on(const std::string& name, const Value& value) {
  if (const auto* flag = value.get_if<bool>()) return *flag;
  if (value == Value() || value == Value(0) || value == Value(1)) return value == Value(1);
  throw InvalidInput(fmt::format("if: {} may be {}, and a flag needs true or false, without quotes",
                                 name, to_json(value)));
}

/// `format` is as in Python or printf, such as ".3f", "%.1e" or "04d".
std::string formatted(const std::string& name, const Value& value, std::string_view format) {
  static const RE2 usual(R"(%?(\+?0?\d{0,2}(?:d|(?:\.\d{1,2})?[efgEG])))");
  std::string spec;
  if (!RE2::FullMatch(std::string(format), usual, &spec))
    throw InvalidInput(
        fmt::format("format: '{}' is unknown; write it as in .3f, .1e, g or 04d", format));
  const std::optional<double> number = number_in(value);
  if (!number) throw InvalidInput(fmt::format("number: {} may be {}", name, to_json(value)));
  spec = "{:" + spec + "}";
  if (!spec.ends_with("d}")) return fmt::format(fmt::runtime(spec), *number);
  const auto* whole = value.get_if<std::int64_t>();
  return fmt::format(fmt::runtime(spec), whole == nullptr ? std::llround(*number) : *whole);
}

Command spread(const std::string& name, const Value& value, const Placeholders& values) {
  const auto* items = value.get_if<Value::List>();
  Command words;
  for (const Value& item : items == nullptr ? Value::List{value} : *items)
    words.push_back(values.text_of(name, item));
  return words;
}

/// Hydra's grammar reads a bare word as a number, a list or a sweep if it can.
std::string as_hydra_value(const Value& value) {
  static const RE2 plain(R"([A-Za-z_/][\w/.\-]*)");
  static const RE2 other_value("(?i)true|false|null|inf|nan");
  const auto* text = value.get_if<std::string>();
  if (text == nullptr) return to_json(value);
  if (RE2::FullMatch(*text, plain) && !RE2::FullMatch(*text, other_value)) return *text;
  std::string quoted = *text;
  RE2::GlobalReplace(&quoted, R"((\\*)('|$))",
                     R"(\1\1\2)");  // Backslashes count only before a quote.
  RE2::GlobalReplace(&quoted, "'", R"(\\')");
  return "'" + quoted + "'";
}

Command all_parameters(const std::string& style, const Value::Map& parameters,
                       const Placeholders& values) {
  const std::vector<std::string> styles{"argparse", "equals", "hydra"};
  if (std::ranges::count(styles, style) == 0)
    throw InvalidInput(
        fmt::format("parameters: '{}' is no style; {}", style, suggest(style, styles)));
  Command words;
  for (const auto& [name, value] : parameters) {
    if (style == "hydra") {
      words.push_back(name + "=" + as_hydra_value(value));
    } else if (style == "equals") {
      words.push_back("--" + name + "=" + values.text_of(name, value));
    } else {
      words.push_back("--" + name);
      std::ranges::move(spread(name, value, values), std::back_inserter(words));
    }
  }
  return words;
}

/// The values that the word gives its one parameter, without its flag.
Command values_for(const Config& map, const std::string& name, const Value& value,
                   const Placeholders& values) {
  if (map.contains("spread")) return spread(name, value, values);
  return {formatted(name, value, map.get("format", ""))};
}

/// Nothing if the word names a parameter which this trial lacks.
std::optional<Command> fill_map(const Config& map, const Command& words,
                                const Placeholders& values) {
  if (map.contains("parameters"))
    return all_parameters(map.get<std::string>("parameters"), parameters_for(map, words, values),
                          values);
  const std::string flag = map.get("flag", "");
  Command filled;
  if (const std::optional<std::string> name = subject_of(map)) {
    const std::optional<Value> value = values.value_of(*name);
    if (map.contains("if")) {
      const std::string chosen = value && is_on(*name, *value) ? flag : map.get("else", "");
      return chosen.empty() ? Command() : Command{chosen};
    }
    if (!value) return std::nullopt;
    filled = values_for(map, *name, *value, values);
  } else {
    const std::optional<std::string> base = values.fill(map.get<std::string>("config"));
    if (!base) return std::nullopt;
    filled = {values.values().folder / fs::path(*base).filename()};
  }
  if (flag.ends_with('=')) {
    for (std::string& word : filled) word.insert(0, flag);
  } else if (!flag.empty()) {
    filled.insert(filled.begin(), flag);
  }
  return filled;
}

/// What a config file's word sets, by dotted key.
Value::Map settings_for(const Config& map, const Command& words, const Placeholders& values) {
  Value::Map settings = parameters_for(map, words, values);
  const Config given = object_in(map.get<Value>("set", Value::Map()));
  for (const auto& [key, setting] : given.entries()) {
    std::optional<Value> value = setting;
    if (const auto* word = setting.get_if<std::string>()) {
      const std::optional<std::string> name = sole_placeholder(*word);
      value = name ? values.value_of(*name) : std::optional<Value>(values.fill(*word));
    }
    if (value) settings[key] = *value;
  }
  return settings;
}

void for_each_config_file(const Command& words, const Placeholders& values,
                          const std::function<void(const fs::path&, const Value::Map&)>& take) {
  for (const std::string& word : words) {
    const Config map = map_in_word(word).value_or(Config());
    if (!map.contains("config")) continue;
    if (const auto base = values.fill(map.get<std::string>("config")))
      take(values.values().source / *base, settings_for(map, words, values));
  }
}

std::vector<std::string> texts_in(const Config& map) {
  std::vector<std::string> texts{map.get("config", "")};
  const Config given = object_in(map.get<Value>("set", Value::Map()));
  for (const auto& entry : given.entries()) {
    if (const auto* text = entry.second.get_if<std::string>()) texts.push_back(*text);
  }
  return texts;
}

/// The parameters, and groups of them, that reach the command in some way.
Names used_names(const Study& study, const Command& words) {
  Names used{study.gpus_parameter};
  for (const auto& variable : study.env) used.merge(placeholders_in(variable.second));
  for (const std::string& word : words) {
    const std::optional<Config> map = map_in_word(word);
    for (const std::string& text : map ? texts_in(*map) : Command{word})
      used.merge(placeholders_in(text));
    if (!map) continue;
    if (const auto subject = subject_of(*map)) {
      used.insert(*subject);
      continue;
    }
    const Names left_out = left_out_by(*map, words);
    for (const auto& entry : study.space) {
      if (!covers(left_out, entry.first)) used.insert(entry.first);
    }
  }
  return used;
}

/// "--weight-decay" and "optim.weight_decay" give the same.
std::string last_name_in(const std::string& text) {
  std::string name = lower_case(text.substr(text.rfind('.') + 1));
  std::erase_if(name, [](char letter) { return letter == '-' || letter == '_'; });
  return name;
}

}  // namespace

std::string word_from_map(const Value::Map& map) { return '\0' + to_json(map); }

std::optional<Config> map_in_word(const std::string& word) {
  if (!word.starts_with('\0') || !word.substr(1).starts_with('{')) return std::nullopt;
  return object_in(from_json(std::string_view(word).substr(1)));
}

const std::map<std::string, std::vector<std::string>>& kinds_of_word() {
  static const std::map<std::string, std::vector<std::string>> kinds{
      {"if", {"if", "flag", "else"}},
      {"spread", {"spread", "flag"}},
      {"number", {"number", "format", "flag"}},
      {"parameters", {"parameters", "except"}},
      {"config", {"config", "set", "except", "flag"}}};
  return kinds;
}

void check_word(const std::string& word, const Space& space) {
  const std::optional<Config> map = map_in_word(word);
  for (const std::string& text : map ? texts_in(*map) : Command{word})
    check_placeholders(text, space);
  if (!map) return;
  if (map->contains("if") && !map->contains("flag") && !map->contains("else"))
    throw InvalidInput("name the flag too, as in {flag: --amp, if: amp}");
  const std::optional<std::string> subject = subject_of(*map);
  std::vector<std::string> names = map->get("except", std::vector<std::string>());
  if (subject) names.push_back(*subject);
  for (const std::string& name : names) {
    if (sole_placeholder("{" + name + "}") != name)
      throw InvalidInput(fmt::format("'{}' is no parameter; write the name without braces", name));
    check_placeholders("{" + name + "}", space);
  }
  if (!subject) fill_map(*map, {}, Placeholders({}));
  const auto parameter = space.find(subject.value_or(""));
  if (parameter == space.end()) return;
  const Domain& domain = parameter->second.domain;
  const auto* choice = std::get_if<Choice>(&domain);
  for (const Value& value :
       choice == nullptr ? Value::List{value_at(domain, 0), value_at(domain, 1)} : choice->values)
    fill_map(*map, {}, Placeholders({.config = Config(Value::Map{{parameter->first, value}})}));
}

Command fill_words(const Command& words, const Placeholders& values) {
  Command filled;
  bool after_flag = false;
  for (const std::string& word : words) {
    const std::optional<Config> map = map_in_word(word);
    std::optional<Command> more;
    if (map) {
      more = fill_map(*map, words, values);
    } else if (const std::optional<std::string> text = values.fill(word)) {
      more = Command{*text};
    }
    const bool was_a_value = map ? !map->contains("flag") : sole_placeholder(word).has_value();
    if (more) filled.insert(filled.end(), more->begin(), more->end());
    if (!more && after_flag && was_a_value) filled.pop_back();
    after_flag = more && !map && is_flag(word);
  }
  return filled;
}

void write_config_files(const Command& words, const Placeholders& values) {
  for_each_config_file(words, values, [&](const fs::path& base, const Value::Map& settings) {
    write_synced(values.values().folder / base.filename(),
                 bytes_of(config_file_with(base, settings)));
  });
}

void check_config_files(const Command& words, const Placeholders& values) {
  for_each_config_file(words, values, config_file_with);
}

std::vector<std::string> warnings_about_words(const Study& study) {
  std::vector<std::string> warnings;
  const Command& words = study.command;
  const Names used = used_names(study, words);
  for (const std::string& name : keys_of(study.space)) {
    // A word may name a group that it is in, or a key inside its value.
    const bool is_used =
        used.contains(name) || std::ranges::any_of(used, [&](const std::string& other) {
          return (other.starts_with(name + ".") || name.starts_with(other + ".")) &&
                 !study.space.contains(other);
        });
    if (is_used) continue;
    warnings.push_back(
        fmt::format("no word of the command uses {0}, so it has no effect unless the script reads "
                    "CORRAL_CONFIG; "
                    "add a word such as \"--{0}={{{0}}}\"",
                    name));
  }
  for (std::size_t i = 1; i < words.size(); ++i) {
    const auto parameter = study.space.find(sole_placeholder(words[i]).value_or(""));
    const std::string& before = words[i - 1];
    if (parameter != study.space.end() && !parameter->second.when.empty() && is_flag(before) &&
        last_name_in(before) != last_name_in(parameter->first)) {
      warnings.push_back(
          fmt::format("a trial without {0} loses {1} too, as it is taken to be that value's flag; "
                      "if it is a flag "
                      "of its own, move it, and if not, write \"{1}={{{0}}}\" to say so",
                      parameter->first, before));
    }
    if (study.in_trial_dir && words[i].find('\0') == std::string::npos && !words[i].empty() &&
        fs::path(words[i]).is_relative() &&
        ::access((study.directory / words[i]).c_str(), F_OK) == 0) {
      warnings.push_back(
          fmt::format("the command runs in each trial's own folder, where {0} is not; write "
                      "\"{{source_dir}}/{0}\"",
                      words[i]));
    }
  }
  return warnings;
}

}  // namespace corral::detail
