#include "app/import/wandb_sweep.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "app/import/wandb_parameters.h"
#include "runtime/files.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "study/kinds/command/placeholders.h"
#include "study/kinds/python_kind.h"
#include "study/spec/study_file.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

constexpr int kTrialsWithoutCap = 1000;  ///< W&B would go on for ever.
constexpr const char* kMetricVariable = "CORRAL_WANDB_METRIC";

Setting parse_sweep(const fs::path& file) {
  return Setting::parse(read_input_file(file, "study file", kMaxStudyFileBytes), file.string());
}

/// A study file has neither key, unless one is a slip for `search` or `space`. Then it has a mode.
bool is_sweep(const Setting& root) {
  if (!root.is_map()) return false;
  const auto has = [&](std::string_view key) { return root.find(key) != nullptr; };
  return (has("method") || has("parameters")) && !has("mode");
}

const Setting& needed(const Setting& map, const std::string& key, const std::string& remedy) {
  const Setting* found = map.find(key);
  if (found == nullptr) map.fail(fmt::format("it has no {}; {}", key, remedy));
  return *found;
}

void check_macros(const Setting& word) {
  static const RE2 macro(R"(\$\{(\w+)\})");
  const std::vector<std::string> known{"env",
                                       "interpreter",
                                       "program",
                                       "args",
                                       "args_no_equals",
                                       "args_no_hyphens",
                                       "args_no_boolean_flags",
                                       "args_json",
                                       "args_json_file",
                                       "args_append_hydra",
                                       "args_override_hydra"};
  std::string name;
  if (RE2::FullMatch(word.text(), macro, &name) && std::ranges::count(known, name) == 0)
    word.fail("unknown macro; " + suggest(name, known));
}

/// The agent's command line. It expands the macros that depend on a trial or on its environment.
Value command_of_sweep(const Setting& root) {
  Value::List command{python_interpreter().string(), "-m", "corral.wandb_agent"};
  for (const Setting& parameter : root.find("parameters")->entries())
    command.emplace_back(fmt::format("{0}={{{0}}}", parameter.name()));
  command.emplace_back("--");

  std::vector<std::string> words{"${env}", "${interpreter}", "${program}", "${args}"};
  if (const Setting* given = root.find("command")) {
    words.clear();
    for (const Setting& word : given->items()) {
      check_macros(word);
      words.push_back(word.text());
    }
  }
  for (const std::string& word : words) {
    command.emplace_back(
        literally(word == "${program}" ? needed(root, "program", "name the script").text() : word));
  }
  return command;
}

void add_metric(const Setting& metric, Value::Map& study) {
  if (const Setting* target = metric.find("target")) {
    target->fail(
        "corral does not end a study at a target; remove it, and to end each trial there add "
        "--set stop.target=VALUE");
  }
  metric.entries({"name", "goal"});
  study["metric"] = needed(metric, "name", "name the value that the script logs").text();
  const Setting* goal = metric.find("goal");
  if (goal != nullptr && goal->one_of({"minimize", "maximize"}) == "maximize")
    study["mode"] = "max";
}

/// W&B's Hyperband has one ladder of rungs, which makes it successive halving.
Value policy_of_sweep(const Setting& given) {
  given.entries({"type", "min_iter", "max_iter", "s", "eta", "strict"});
  needed(given, "type", "write type: hyperband").one_of({"hyperband"});
  const Setting* eta = given.find("eta");
  const double reduction = eta == nullptr ? 3 : eta->number();
  double first_rung = 0;
  if (const Setting* longest = given.find("max_iter")) {
    if (const Setting* shortest = given.find("min_iter"))
      shortest->fail("give either this or max_iter, and not both");
    const double rungs = needed(given, "s", "say how many brackets lie below max_iter").number();
    first_rung = std::max(1.0, std::floor(longest->number() / std::pow(reduction, rungs)));
  } else {
    first_rung = needed(given, "min_iter", "give that, or max_iter and s").number();
  }
  return Value::Map{{"asha", Value::Map{{"first_rung", first_rung}, {"reduction", reduction}}}};
}

/// The keys of the equivalent study file.
Value::Map study_of_sweep(const Setting& root) {
  root.entries({"program", "name", "description", "project", "entity", "method", "metric",
                "parameters", "early_terminate", "command", "run_cap"});
  const std::string method =
      needed(root, "method", "write method: bayes").one_of({"grid", "random", "bayes"});
  Value::Map study{{"space", space_of_sweep(needed(root, "parameters", "list what to vary"))},
                   {"command", command_of_sweep(root)},
                   {"search", method == "bayes" ? "auto" : method},
                   {"mode", "min"}};
  if (const Setting* metric = root.find("metric")) add_metric(*metric, study);
  if (const Setting* given = root.find("early_terminate"))
    study["policy"] = policy_of_sweep(*given);
  if (method != "grid") study["trials"] = kTrialsWithoutCap;
  if (const Setting* cap = root.find("run_cap")) study["trials"] = cap->integer();

  Value::Map env;
  for (const auto& [key, variable] : {std::pair{"project", "WANDB_PROJECT"},
                                      {"entity", "WANDB_ENTITY"},
                                      {"name", "WANDB_RUN_GROUP"}}) {
    if (const Setting* given = root.find(key)) env[variable] = literally(given->text());
  }
  if (study.contains("metric")) env[kMetricVariable] = literally(study["metric"].to_string());
  study["env"] = env;
  return study;
}

}  // namespace

Study read_study_or_sweep(const fs::path& file, const std::vector<std::string>& overrides,
                          const Algorithms& registered) {
  Setting root = parse_sweep(file);
  if (!is_sweep(root)) return study_from(std::move(root), file, overrides, registered);
  Study study =
      study_from(Setting::of(study_of_sweep(root), file.string()), file, overrides, registered);
  study.env[kMetricVariable] = literally(study.metric);  // An override may have changed it.
  return study;
}

std::string study_file_for(const fs::path& sweep, const fs::path& target) {
  const Setting root = parse_sweep(sweep);
  if (!is_sweep(root)) root.fail("this is no W&B sweep, which has a method and parameters");
  Value::Map study = study_of_sweep(root);
  study_from(Setting::of(study, sweep.string()), sweep);
  const fs::path directory =
      fs::relative(fs::absolute(sweep).parent_path(), fs::absolute(target).parent_path());
  if (directory != ".") study["directory"] = directory.string();
  study["resources"] = Value::Map{{"gpus", 1}};

  std::string text;
  for (const auto& [key, value] : study) {
    if (key != "space") text += fmt::format("{}: {}\n", key, to_json(value));
  }
  text += "space:\n";
  for (const auto& [name, form] : *study["space"].get_if<Value::Map>())
    text += fmt::format("  {}: {}\n", to_json(name), to_json(form));
  return text;
}

}  // namespace corral::detail
