#include "corral/study/file/study_file.h"

#include <cmath>

#include <fmt/core.h>

#include "corral/runtime/files.h"
#include "corral/runtime/text.h"
#include "corral/study/json.h"
#include "corral/study/validation.h"

namespace corral {
namespace {

using namespace detail;

/// The only entry of a map such as {uniform: [0, 1]}.
const Setting& sole_entry(const Setting& map, const std::vector<std::string>& known) {
  if (map.entries(known).size() != 1) map.fail("give exactly one of: " + join(known));
  return map.entries()[0];
}

Domain read_domain(const Setting& form) {
  if (form.name() == "const") return form.value();
  if (form.name() == "choice") {
    Choice choice;
    for (const Setting& item : form.items()) choice.values.push_back(item.value());
    return choice;
  }
  const std::vector<Setting>& ends = form.items();
  if (ends.size() != 2) form.fail("expected two bounds, as in [low, high]");
  if (form.name() == "int") return IntRange{ends[0].integer(), ends[1].integer()};
  if (form.name() == "uniform") return Uniform{ends[0].number(), ends[1].number()};
  return LogUniform{ends[0].number(), ends[1].number()};
}

void read_space(const Setting& parameters, const std::string& prefix, Space& space) {
  for (const Setting& parameter : parameters.entries()) {
    const std::string name = prefix + parameter.name();
    const Setting* form =
        parameter.is_map()
            ? &sole_entry(parameter, {"uniform", "loguniform", "int", "choice", "const", "group"})
            : nullptr;
    if (form != nullptr && form->name() == "group") {
      read_space(*form, name + ".", space);
    } else if (!space
                    .emplace(name, form == nullptr ? Domain(parameter.value()) : read_domain(*form))
                    .second) {
      parameter.fail("this parameter is given twice; keep one");
    }
  }
}

void read_gpus(const Setting& gpus, Study& study) {
  if (gpus.is_map()) {
    study.gpus_parameter = sole_entry(gpus, {"param"}).text();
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
  map.entries({"gpus", "ranks", "cpus", "memory", "gpu_memory", "require", "mix_models", "bind"});
  Resources& resources = study.resources;
  if (const Setting* given = map.find("gpus")) read_gpus(*given, study);
  if (const Setting* given = map.find("ranks")) resources.ranks = given->small_integer();
  if (const Setting* given = map.find("cpus")) resources.cpus = given->small_integer();
  if (const Setting* given = map.find("memory")) resources.memory_bytes = given->bytes();
  if (const Setting* given = map.find("gpu_memory")) resources.gpu_memory_bytes = given->bytes();
  if (const Setting* given = map.find("require"))
    resources.require_nvlink = given->one_of({"nvlink"}) == "nvlink";
  if (const Setting* given = map.find("mix_models")) resources.mix_models = given->flag();
  if (const Setting* given = map.find("bind")) resources.bind = given->flag();
}

Pbt read_pbt(const Setting& map) {
  map.entries(
      {"interval", "donor_fraction", "replaced_fraction", "resample_probability", "factors"});
  Pbt pbt;
  if (const Setting* given = map.find("interval")) pbt.interval = given->integer();
  if (const Setting* given = map.find("donor_fraction")) pbt.donor_fraction = given->number();
  if (const Setting* given = map.find("replaced_fraction")) pbt.replaced_fraction = given->number();
  if (const Setting* given = map.find("resample_probability"))
    pbt.resample_probability = given->number();
  if (const Setting* given = map.find("factors")) {
    pbt.factors.clear();
    for (const Setting& factor : given->items()) pbt.factors.push_back(factor.number());
  }
  return pbt;
}

/// Reads "name" or {name: options}. The options are null if there are none.
std::pair<std::string, const Setting*> read_algorithm(const Setting& setting,
                                                      const std::vector<std::string>& known) {
  if (!setting.is_map()) return {setting.one_of(known), nullptr};
  const std::string& name = sole_entry(setting, known).name();
  return {name, setting.find(name)};
}

void refuse_options(const Setting* options) {
  if (options != nullptr && !options->entries().empty()) options->fail("this takes no options");
}

PolicyChoice read_policy(const Setting& setting) {
  const auto [name, options] = read_algorithm(setting, {"fifo", "pbt"});
  if (name == "pbt") return options == nullptr ? Pbt() : read_pbt(*options);
  refuse_options(options);
  return Fifo();
}

void read_limits(const Setting& root, Study& study) {
  if (const Setting* given = root.find("trials")) study.trials = given->small_integer();
  if (const Setting* given = root.find("max_concurrent"))
    study.max_concurrent = given->small_integer();
  if (const Setting* given = root.find("max_failures")) study.max_failures = given->small_integer();
  if (const Setting* given = root.find("give_up_after"))
    study.give_up_after = given->small_integer();
  if (const Setting* timeout = root.find("timeout")) {
    timeout->entries({"iteration", "trial", "study", "grace"});
    if (const Setting* given = timeout->find("iteration"))
      study.timeout.iteration = given->duration();
    if (const Setting* given = timeout->find("trial")) study.timeout.trial = given->duration();
    if (const Setting* given = timeout->find("study")) study.timeout.study = given->duration();
    if (const Setting* given = timeout->find("grace")) study.timeout.grace = given->duration();
  }
  if (const Setting* stop = root.find("stop")) {
    stop->entries({"iterations"});
    if (const Setting* given = stop->find("iterations")) study.stop.iterations = given->integer();
  }
  if (const Setting* checkpoint = root.find("checkpoint")) {
    checkpoint->entries({"every", "keep"});
    if (const Setting* given = checkpoint->find("every")) study.checkpoint.every = given->integer();
    if (const Setting* given = checkpoint->find("keep"))
      study.checkpoint.keep = given->small_integer();
  }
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
  if (const Setting* given = root.find("trainable")) study.trainable = given->text();
  if (const Setting* given = root.find("command")) read_command(*given, study);
  if (!study.command.empty()) study.directory = std::filesystem::weakly_canonical(folder);
  if (const Setting* given = root.find("directory"))
    study.directory = std::filesystem::weakly_canonical(folder / given->text());
  if (const Setting* given = root.find("metric_pattern")) study.metric_pattern = given->text();
  if (const Setting* env = root.find("env")) {
    for (const Setting& variable : env->entries()) study.env[variable.name()] = read_word(variable);
  }
}

Study read_settings(const Setting& root, const std::filesystem::path& file) {
  root.entries({"name",           "program", "trainable",      "command", "directory", "env",
                "metric",         "mode",    "metric_pattern", "trials",  "seed",      "resources",
                "max_concurrent", "space",   "search",         "policy",  "stop",      "checkpoint",
                "max_failures",   "timeout", "give_up_after"});
  Study study{.name = file.stem()};
  if (const Setting* given = root.find("name")) study.name = given->text();
  read_trial_code(root, std::filesystem::absolute(file).parent_path(), study);
  if (const Setting* given = root.find("metric")) study.metric = given->text();
  if (const Setting* given = root.find("seed"))
    study.seed = static_cast<std::uint64_t>(given->integer());
  if (const Setting* given = root.find("resources")) read_resources(*given, study);
  if (const Setting* given = root.find("space")) read_space(*given, "", study.space);
  if (const Setting* given = root.find("search"))
    refuse_options(read_algorithm(*given, {"random"}).second);
  if (const Setting* given = root.find("policy")) study.policy = read_policy(*given);
  read_limits(root, study);
  // No default: a wrong guess would run the whole study backwards.
  const Setting* mode = root.find("mode");
  if (mode == nullptr) root.fail("mode: missing; write 'mode: min' or 'mode: max'");
  study.mode = mode->one_of({"min", "max"}) == "min" ? Mode::min : Mode::max;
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
                         const std::vector<std::string>& overrides) {
  if (!root.is_map())
    root.fail("this is no study; one has keys such as trainable, metric, mode and space");
  for (const std::string& assignment : overrides) root.override_with(assignment);
  Study study = read_settings(root, file);
  try {
    validated_spec(study);
  } catch (const InvalidKey& error) {
    throw InvalidInput(root.nearest(error.key()).origin() + ": " + error.what());
  }
  return study;
}

Study read_study(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  const std::string text = read_text_file(file, "study file", kMaxStudyFileBytes);
  return study_from(Setting::parse(text, file.string()), file, overrides);
}

}  // namespace corral
