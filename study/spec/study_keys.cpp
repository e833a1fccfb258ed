#include "study/spec/study_keys.h"

#include <cmath>

#include <fmt/core.h>

#include "runtime/json.h"
#include "runtime/text.h"
#include "scheduler/placement/gpu_share.h"
#include "study/kinds/command/words.h"
#include "study/spec/algorithm_settings.h"
#include "study/spec/objective_keys.h"
#include "study/spec/space_settings.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

/// A key for text that is empty when it is not set, which is written as null.
Key optional_text_key(std::string name, std::string& field) {
  Key key = plain_key(std::move(name), field);
  key.write = [&field] { return field.empty() ? Value() : Value(field); };
  return key;
}

/// A key for a flag that is left out unless it is set.
Key opt_in_key(std::string name, bool& field) {
  Key key = plain_key(std::move(name), field);
  key.write = [&field] { return field ? std::optional<Value>(true) : std::nullopt; };
  return key;
}

/// Leaves a key for text or a list out while that is empty.
Key unless_empty(Key key) {
  key.write = [write = key.write] {
    const std::optional<Value> value = write();
    return value == Value("") || value == Value(Value::List()) ? std::nullopt : value;
  };
  return key;
}

/// One name, or a list of names.
std::vector<std::string> texts_in(const Setting& given) {
  std::vector<std::string> texts;
  for (const Setting& item : given.one_or_items()) texts.push_back(item.text());
  return texts;
}

Key size_key(std::string name, std::uint64_t& field_bytes) {
  return {std::move(name), [&field_bytes](const Setting& given) { field_bytes = given.bytes(); },
          [&field_bytes] { return Value(fmt::format("{}B", field_bytes)); }};
}

void read_gpus(const Setting& gpus, Study& study) {
  if (gpus.is_map()) {
    if (gpus.entries().empty()) gpus.fail("expected a count, or {param: NAME}");
    read_keys(gpus, {plain_key("param", study.gpus_parameter)});
    return;
  }
  if (gpus.is_text())
    gpus.fail(
        fmt::format("expected a count, a share such as 0.25, or {{param: NAME}} to take it from a "
                    "parameter, and found '{}'",
                    gpus.text()));
  if (gpus.number() < 0)
    gpus.fail(gpus.text() + " is negative; give a count, or 0 for a CPU trial");
  if (gpus.number() > 0 && gpus.number() < 1) {
    if (gpus.number() < kLeastGpuShare)
      gpus.fail(fmt::format("{} is too small; the least share is {}", gpus.text(), kLeastGpuShare));
    study.resources.gpus = 1;
    study.resources.gpu_share = gpus.number();
    return;
  }
  if (std::trunc(gpus.number()) != gpus.number()) {
    gpus.fail(fmt::format(
        "{} is a fraction above 1; ask for whole GPUs, or for a share of one, such as 0.5",
        gpus.text()));
  }
  study.resources.gpus = gpus.small_integer();
}

Keys resource_keys(Study& study) {
  Resources& resources = study.resources;
  const auto write_gpus = [&study]() -> Value {
    if (shares_gpu(study.resources)) return study.resources.gpu_share;
    if (study.gpus_parameter.empty()) return study.resources.gpus;
    return Value::Map{{"param", study.gpus_parameter}};
  };
  return {{"gpus", [&study](const Setting& given) { read_gpus(given, study); }, write_gpus},
          plain_key("ranks", resources.ranks),
          plain_key("cpus", resources.cpus),
          size_key("memory", resources.memory_bytes),
          size_key("gpu_memory", resources.gpu_memory_bytes),
          word_key("require", resources.require_nvlink, {{"nvlink", true}}),
          plain_key("mix_models", resources.mix_models),
          plain_key("bind", resources.bind),
          opt_in_key("numeric_devices", resources.numeric_devices)};
}

Key helpers_key(HelperResources& helpers) {
  Key key = map_key("helpers", {plain_key("gpus", helpers.gpus), plain_key("cpus", helpers.cpus),
                                size_key("memory", helpers.memory_bytes)});
  key.write = [&helpers, write = key.write] {
    return helpers == HelperResources() ? std::nullopt : write();
  };
  return key;
}

Key pack_key(Pack& pack) {
  Key key = word_key("pack", pack, {{"auto", Pack::automatic}, {"off", Pack::as_requested}});
  key.write = [&pack] {
    return pack == Pack::automatic ? std::optional<Value>("auto") : std::nullopt;
  };
  return key;
}

Keys plateau_keys(Plateau& plateau) {
  return {plain_key("patience", plateau.patience), plain_key("min_delta", plateau.min_delta)};
}

/// `plateau` is a map, or a number that stands for its patience.
Key plateau_key(std::optional<Plateau>& field) {
  const auto read = [&field](const Setting& given) {
    Plateau& plateau = field.emplace(Plateau{.patience = given.is_map() ? 0 : given.number()});
    if (given.is_map()) read_keys(given, plateau_keys(plateau));
  };
  const auto write = [&field]() -> std::optional<Value> {
    if (!field) return std::nullopt;
    return write_keys(plateau_keys(*field));
  };
  return {"plateau", read, write};
}

Key stop_key(Study& study) {
  StopRules& stop = study.stop;
  const Keys keys{plain_key("iterations", stop.iterations), plain_key("steps", stop.steps),
                  plain_key("time", stop.time), plain_key("target", stop.target),
                  plateau_key(stop.plateau)};
  Key key = map_key("stop", keys);
  // The study's unit, which has been read by then, may stand for "steps", as in {env_steps: 1e6}.
  key.read = [keys, &study](const Setting& given) {
    Keys with_unit = keys;
    if (!study.unit.empty() && std::ranges::count(keys, study.unit, &Key::name) == 0)
      with_unit.push_back(plain_key(study.unit, study.stop.steps));
    read_keys(given, with_unit);
  };
  return key;
}

/// Words stay as they were typed, so that 1e-3 and 007 reach the command unchanged.
std::string read_word(const Setting& word) {
  if (word.is_map() && word.entries().size() == 1)
    word.fail(fmt::format("YAML reads braces as a map; quote the placeholder, as in \"{{{}}}\"",
                          word.entries()[0].name()));
  return word.text();
}

std::string read_map_word(const Setting& word) {
  const auto& kinds = kinds_of_word();
  const auto kind =
      std::ranges::find_if(kinds, [&](const auto& entry) { return word.find(entry.first); });
  if (kind == kinds.end()) {
    if (word.entries().size() == 1 && word.find(word.entries()[0].name()) == nullptr)
      read_word(word);
    word.fail(
        fmt::format("a word that is a map needs one of the keys {}, as in {{flag: --amp, if: amp}}",
                    join(keys_of(kinds))));
  }
  Value::Map map;
  for (const Setting& entry : word.entries(kind->second)) {
    if (entry.name() == "except") {
      map["except"] = list_of(texts_in(entry));
    } else if (entry.name() == "set") {
      Value::Map settings;
      for (const Setting& setting : entry.entries())
        settings[setting.name()] = setting.is_map() ? Value(read_word(setting)) : setting.value();
      map["set"] = std::move(settings);
    } else {
      map[entry.name()] = read_word(entry);
    }
  }
  return word_from_map(map);
}

Key words_key(std::string name, std::vector<std::string>& words) {
  const auto read = [&words](const Setting& given) {
    if (given.is_list()) {
      for (const Setting& word : given.items())
        words.push_back(word.is_map() ? read_map_word(word) : read_word(word));
      return;
    }
    words = {given.text()};
    std::vector<std::string> quoted;
    for (const std::string_view word : split_words(words[0]))
      quoted.push_back(to_json(std::string(word)));
    if (quoted.size() > 1)
      given.fail("no shell splits a command, so list its words: [" + join(quoted) + "]");
  };
  const auto write = [&words] {
    Value::List list;
    for (const std::string& word : words) {
      const std::optional<Config> map = map_in_word(word);
      list.push_back(map ? Value(map->entries()) : Value(word));
    }
    return Value(list);
  };
  return {std::move(name), read, write};
}

Key text_with_placeholders_key(std::string name, std::string& field) {
  return unless_empty({std::move(name),
                       [&field](const Setting& given) { field = read_word(given); },
                       [&field] { return Value(field); }});
}

Key env_key(std::map<std::string, std::string>& env) {
  const auto read = [&env](const Setting& given) {
    for (const Setting& variable : given.entries()) env[variable.name()] = read_word(variable);
  };
  return {"env", read, [&env] { return map_of(env); }};
}

Key program_key(fs::path& program, const fs::path& folder) {
  // The program itself may be a link whose name matters, so only its folder is resolved.
  const auto read = [&program, folder](const Setting& given) {
    const fs::path path = folder / given.text();
    program = fs::weakly_canonical(path.parent_path()) / path.filename();
  };
  return {"program", read,
          [&program] { return program.empty() ? Value() : Value(fs::absolute(program).string()); }};
}

Key directory_key(Study& study, const fs::path& folder) {
  fs::path& directory = study.directory;
  const auto read = [&study, folder](const Setting& given) {
    if (read_word(given) == "{trial_dir}") {
      study.in_trial_dir = true;
    } else {
      study.directory = fs::weakly_canonical(folder / given.text());
    }
  };
  return {"directory", read,
          [&directory] { return Value(fs::absolute(directory / ".").string()); }};
}

Key initial_key(std::vector<Config>& configs) {
  const auto read = [&configs](const Setting& given) {
    for (const Setting& item : given.items()) configs.push_back(read_config(item));
  };
  const auto write = [&configs] {
    Value::List list;
    for (const Config& config : configs) list.emplace_back(config.entries());
    return Value(list);
  };
  return {"initial", read, write};
}

Key trackers_key(std::vector<std::string>& names) {
  const auto read = [&names](const Setting& given) {
    for (const Setting& item : given.one_or_items()) {
      std::string name = item.one_of({"mlflow", "wandb"});
      if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
    }
  };
  return {"log_to", read, [&names] { return list_of(names); }};
}

Key names_key(std::string name, std::vector<std::string>& names) {
  return {std::move(name), [&names](const Setting& given) { names = texts_in(given); },
          [&names] { return list_of(names); }};
}

}  // namespace

Keys study_keys(Study& study, const fs::path& folder, const Algorithms& registered) {
  Keys keys{
      plain_key("name", study.name),
      program_key(study.program, folder),
      optional_text_key("trainable", study.trainable),
      optional_text_key("python", study.python),
      words_key("command", study.command),
      directory_key(study, folder),
      env_key(study.env),
  };
  std::ranges::move(objective_keys(study), std::back_inserter(keys));
  keys.insert(keys.end(),
              {
                  optional_text_key("metric_pattern", study.metric_pattern),
                  optional_text_key("unit", study.unit),
                  plain_key("trials", study.trials),
                  plain_key("seed", study.seed),
                  map_key("resources", resource_keys(study)),
                  helpers_key(study.helpers),
                  pack_key(study.pack),
                  plain_key("max_concurrent", study.max_concurrent),
                  {"space", [&](const Setting& given) { study.space = read_space(given); },
                   [&] { return settings_of(study.space); }},
                  initial_key(study.initial),
                  {"search",
                   [&](const Setting& given) {
                     study.search = read_search(given, registered, study.directory);
                   },
                   [&] { return settings_of(study.search); }},
                  {"policy",
                   [&](const Setting& given) {
                     study.policy = read_policy(given, registered, study.directory);
                   },
                   [&] { return settings_of(study.policy); }},
                  stop_key(study),
                  map_key("checkpoint",
                          {plain_key("every", study.checkpoint.every),
                           plain_key("keep", study.checkpoint.keep),
                           text_with_placeholders_key("path", study.checkpoint.path),
                           unless_empty(words_key("resume_args", study.checkpoint.resume_args))}),
                  plain_key("max_failures", study.max_failures),
                  map_key("timeout", {plain_key("iteration", study.timeout.iteration),
                                      plain_key("trial", study.timeout.trial),
                                      plain_key("study", study.timeout.study),
                                      plain_key("grace", study.timeout.grace)}),
                  plain_key("give_up_after", study.give_up_after),
                  names_key("show", study.show),
                  plain_key("warm", study.warm),
                  opt_in_key("in_trial_dir", study.in_trial_dir),
                  text_with_placeholders_key("tensorboard", study.tensorboard),
                  unless_empty(names_key("as_integers", study.as_integers)),
                  unless_empty(trackers_key(study.log_to)),
              });
  return keys;
}

}  // namespace corral::detail
