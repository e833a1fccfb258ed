#include <fmt/core.h>

#include "runtime/json.h"
#include "study/spec/algorithm_settings.h"
#include "study/spec/space_settings.h"
#include "study/spec/study_file.h"

namespace corral::detail {
namespace {

using Map = Value::Map;

template <class T>
Value or_null(const std::optional<T>& value) {
  return value ? Value(*value) : Value();
}

Value or_null(const std::optional<Seconds>& value) {
  return value ? Value(value->count()) : Value();
}

Value or_null(const std::string& text) { return text.empty() ? Value() : Value(text); }

Value path_or_null(const std::filesystem::path& path) {
  return path.empty() ? Value() : Value(std::filesystem::absolute(path).string());
}

Value stop_of(const StopRules& stop) {
  Map rules{{"iterations", or_null(stop.iterations)},
            {"steps", or_null(stop.steps)},
            {"time", or_null(stop.time)},
            {"target", or_null(stop.target)}};
  if (stop.plateau)
    rules["plateau"] =
        Map{{"patience", stop.plateau->patience}, {"min_delta", stop.plateau->min_delta}};
  return rules;
}

Value resources_of(const Study& study) {
  const Resources& resources = study.resources;
  Map settings{{"gpus", study.gpus_parameter.empty() ? Value(resources.gpus)
                                                     : Map{{"param", study.gpus_parameter}}},
               {"ranks", or_null(resources.ranks)},
               {"cpus", or_null(resources.cpus)},
               {"memory", fmt::format("{}B", resources.memory_bytes)},
               {"gpu_memory", fmt::format("{}B", resources.gpu_memory_bytes)},
               {"require", resources.require_nvlink ? Value("nvlink") : Value()},
               {"mix_models", resources.mix_models},
               {"bind", resources.bind}};
  // Only if it is set, so that a study still equals what was stored before the key existed.
  if (resources.numeric_devices) settings["numeric_devices"] = true;
  return settings;
}

}  // namespace

Value settings_of(const Study& study) {
  Value::List initial;
  for (const Config& config : study.initial) initial.emplace_back(config.entries());
  return Map{{"name", study.name},
             {"program", path_or_null(study.program)},
             {"trainable", or_null(study.trainable)},
             {"command", list_of(study.command)},
             {"python", or_null(study.python)},
             {"directory", path_or_null(study.directory / ".")},
             {"env", map_of(study.env)},
             {"metric", study.metric},
             {"mode", study.mode == Mode::min ? "min" : "max"},
             {"metric_pattern", or_null(study.metric_pattern)},
             {"judge_by", study.judge_by == JudgeBy::last ? "last" : "best"},
             {"unit", or_null(study.unit)},
             {"show", list_of(study.show)},
             {"warm", or_null(study.warm)},
             {"trials", study.trials},
             {"seed", study.seed},
             {"resources", resources_of(study)},
             {"max_concurrent", or_null(study.max_concurrent)},
             {"space", settings_of(study.space)},
             {"initial", initial},
             {"search", settings_of(study.search)},
             {"policy", settings_of(study.policy)},
             {"stop", stop_of(study.stop)},
             {"checkpoint",
              Map{{"every", or_null(study.checkpoint.every)}, {"keep", study.checkpoint.keep}}},
             {"max_failures", study.max_failures},
             {"timeout", Map{{"iteration", or_null(study.timeout.iteration)},
                             {"trial", or_null(study.timeout.trial)},
                             {"study", or_null(study.timeout.study)},
                             {"grace", study.timeout.grace.count()}}},
             {"give_up_after", study.give_up_after}};
}

}  // namespace corral::detail
