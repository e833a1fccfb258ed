#include "study/spec/study_file.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "runtime/files.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "study/spec/algorithm_settings.h"
#include "study/spec/space_settings.h"
#include "study/spec/validation.h"

namespace corral {
namespace {

using namespace detail;

void read_gpus(const Setting& gpus, Study& study) {
  if (gpus.is_map()) {
    if (gpus.entries({"param"}).empty()) gpus.fail("expected a count, or {param: NAME}");
    gpus.read("param", study.gpus_parameter);
    return;
  }
  if (gpus.is_text())
    gpus.fail(fmt::format(
        "expected a count, or {{param: NAME}} to take it from a parameter, and found '{}'",
        gpus.text()));
  if (std::trunc(gpus.number()) != gpus.number()) {
    gpus.fail(fmt::format(
        "{} is a fraction, and corral gives whole GPUs so that trials cannot exhaust each "
        "other's memory; ask for 1, or split the GPU with MIG",
        gpus.text()));
  }
  if (gpus.number() < 0)
    gpus.fail(gpus.text() + " is negative; give a count, or 0 for a CPU trial");
  study.resources.gpus = gpus.small_integer();
}

void read_resources(const Setting& map, Study& study) {
  map.entries({"gpus", "ranks", "cpus", "memory", "gpu_memory", "require", "mix_models", "bind",
               "numeric_devices"});
  Resources& resources = study.resources;
  if (const Setting* given = map.find("gpus")) read_gpus(*given, study);
  map.read("ranks", resources.ranks);
  map.read("cpus", resources.cpus);
  if (const Setting* given = map.find("memory")) resources.memory_bytes = given->bytes();
  if (const Setting* given = map.find("gpu_memory")) resources.gpu_memory_bytes = given->bytes();
  if (const Setting* given = map.find("require"))
    resources.require_nvlink = given->one_of({"nvlink"}) == "nvlink";
  map.read("mix_models", resources.mix_models);
  map.read("bind", resources.bind);
  map.read("numeric_devices", resources.numeric_devices);
}

void read_stop(const Setting& map, Study& study) {
  // The unit may stand for "steps", as in {env_steps: 1e6}.
  std::vector<std::string> known{"iterations", "steps", "time", "target", "plateau"};
  const bool unit_is_key = !study.unit.empty() && std::ranges::count(known, study.unit) == 0;
  if (unit_is_key) known.push_back(study.unit);
  map.entries(known);
  StopRules& stop = study.stop;
  map.read("iterations", stop.iterations);
  map.read("steps", stop.steps);
  if (unit_is_key) map.read(study.unit, stop.steps);
  map.read("time", stop.time);
  map.read("target", stop.target);
  const Setting* plateau = map.find("plateau");
  if (plateau == nullptr) return;
  Plateau& rule =
      stop.plateau.emplace(Plateau{.patience = plateau->is_map() ? 0 : plateau->number()});
  if (!plateau->is_map()) return;
  plateau->entries({"patience", "min_delta"});
  plateau->read("patience", rule.patience);
  plateau->read("min_delta", rule.min_delta);
}

void read_limits(const Setting& root, Study& study) {
  root.read("trials", study.trials);
  root.read("max_concurrent", study.max_concurrent);
  root.read("max_failures", study.max_failures);
  root.read("give_up_after", study.give_up_after);
  if (const Setting* stop = root.find("stop")) read_stop(*stop, study);
  if (const Setting* timeout = root.find("timeout")) {
    timeout->entries({"iteration", "trial", "study", "grace"});
    timeout->read("iteration", study.timeout.iteration);
    timeout->read("trial", study.timeout.trial);
    timeout->read("study", study.timeout.study);
    timeout->read("grace", study.timeout.grace);
  }
  if (const Setting* checkpoint = root.find("checkpoint")) {
    checkpoint->entries({"every", "keep"});
    checkpoint->read("every", study.checkpoint.every);
    checkpoint->read("keep", study.checkpoint.keep);
  }
}

void read_objective(const Setting& root, Study& study) {
  root.read("metric", study.metric);
  root.read("unit", study.unit);
  if (const Setting* given = root.find("judge_by"))
    study.judge_by = given->one_of({"last", "best"}) == "last" ? JudgeBy::last : JudgeBy::best;
  // No default: a wrong guess would run the whole study backwards.
  const Setting* mode = root.find("mode");
  if (mode == nullptr) root.fail("mode: missing; write 'mode: min' or 'mode: max'");
  study.mode = mode->one_of({"min", "max"}) == "min" ? Mode::min : Mode::max;
}

/// Words stay as they were typed, so that 1e-3 and 007 reach the command unchanged.
std::string read_word(const Setting& word) {
  if (word.is_map() && word.entries().size() == 1)
    word.fail(fmt::format("YAML reads braces as a map; quote the placeholder, as in \"{{{}}}\"",
                          word.entries()[0].name()));
  return word.text();
}

void read_command(const Setting& command, Study& study) {
  if (command.is_list()) {
    for (const Setting& word : command.items()) study.command.push_back(read_word(word));
    return;
  }
  const std::string line = command.text();
  std::vector<std::string> words;
  for (const std::string_view word : split_words(line)) words.push_back(to_json(std::string(word)));
  if (words.size() > 1)
    command.fail("no shell splits a command, so list its words: [" + join(words) + "]");
  study.command = {line};
}

/// The last step may be a link whose name matters, so it is not followed.
std::filesystem::path resolved(const std::filesystem::path& path) {
  return std::filesystem::weakly_canonical(path.parent_path()) / path.filename();
}

void read_trial_code(const Setting& root, const std::filesystem::path& folder, Study& study) {
  if (const Setting* given = root.find("program")) study.program = resolved(folder / given->text());
  root.read("trainable", study.trainable);
  if (const Setting* given = root.find("command")) read_command(*given, study);
  root.read("python", study.python);
  study.directory = std::filesystem::weakly_canonical(folder);
  if (const Setting* given = root.find("directory"))
    study.directory = std::filesystem::weakly_canonical(folder / given->text());
  root.read("metric_pattern", study.metric_pattern);
  root.read("warm", study.warm);
  if (const Setting* env = root.find("env")) {
    for (const Setting& variable : env->entries()) study.env[variable.name()] = read_word(variable);
  }
}

Study read_settings(const Setting& root, const std::filesystem::path& file,
                    const Algorithms& registered) {
  root.entries({"name",           "program",    "trainable",    "python",  "command",
                "directory",      "env",        "metric",       "mode",    "metric_pattern",
                "judge_by",       "unit",       "trials",       "seed",    "resources",
                "max_concurrent", "space",      "initial",      "search",  "policy",
                "stop",           "checkpoint", "max_failures", "timeout", "give_up_after",
                "show",           "warm"});
  Study study{.name = file.stem()};
  root.read("name", study.name);
  read_trial_code(root, std::filesystem::absolute(file).parent_path(), study);
  read_objective(root, study);
  if (const Setting* given = root.find("show")) {
    for (const Setting& name : given->is_list() ? given->items() : std::vector{*given})
      study.show.push_back(name.text());
  }
  if (const Setting* given = root.find("seed"))
    study.seed = static_cast<std::uint64_t>(given->integer());
  if (const Setting* given = root.find("resources")) read_resources(*given, study);
  if (const Setting* given = root.find("space")) study.space = read_space(*given);
  if (const Setting* given = root.find("initial")) {
    for (const Setting& item : given->items()) study.initial.push_back(read_config(item));
  }
  if (const Setting* given = root.find("search")) study.search = read_search(*given, registered);
  if (const Setting* given = root.find("policy")) study.policy = read_policy(*given, registered);
  read_limits(root, study);
  return study;
}

}  // namespace

std::pair<Resources, std::optional<int>> detail::read_request(
    const std::vector<std::string>& overrides) {
  Setting root = Setting::parse("{}", "");
  for (const std::string& assignment : overrides) root.override_with(assignment);
  root.entries({"resources", "trials"});
  Study study;
  if (const Setting* given = root.find("resources")) read_resources(*given, study);
  if (!study.gpus_parameter.empty())
    root.nearest("resources.gpus").fail("there is no study to take a parameter from");
  const Setting* trials = root.find("trials");
  return {study.resources,
          trials == nullptr ? std::nullopt : std::optional(trials->small_integer())};
}

Study detail::study_from(Setting root, const std::filesystem::path& file,
                         const std::vector<std::string>& overrides, const Algorithms& registered) {
  if (!root.is_map())
    root.fail("this is no study; one has keys such as trainable, metric, mode and space");
  for (const std::string& assignment : overrides) root.override_with(assignment);
  Study study = read_settings(root, file, registered);
  try {
    const PlanSpec spec = validated_spec(study);
    if (root.find("trials") == nullptr && std::holds_alternative<GridSearch>(study.search))
      study.trials = trials_for_grid(spec);
  } catch (const InvalidKey& error) {
    throw InvalidInput(root.nearest(error.key()).origin() + ": " + error.what());
  }

  return study;
}

Study detail::with_overrides(const Study& study, const std::vector<std::string>& overrides,
                             const Algorithms& registered) {
  if (overrides.empty()) return study;
  return study_from(Setting::of(settings_of(study), "the study"), "study.yaml", overrides,
                    registered);
}

Study read_study(const std::filesystem::path& file, const std::vector<std::string>& overrides,
                 const Algorithms& registered) {
  const std::string text = read_input_file(file, "study file", kMaxStudyFileBytes);
  return study_from(Setting::parse(text, file.string()), file, overrides, registered);
}

}  // namespace corral
