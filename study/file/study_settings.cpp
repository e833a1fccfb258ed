#include <fmt/core.h>

#include "corral/runtime/overloaded.h"
#include "corral/study/file/study_file.h"
#include "corral/study/json.h"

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

Map settings_of(const Domain& domain) {
  const auto ends = [](const auto& range) { return Value::List{range.low, range.high}; };
  return std::visit(
      Overloaded{[](const Value& constant) { return Map{{"const", constant}}; },
                 [&](const Uniform& range) { return Map{{"uniform", ends(range)}}; },
                 [&](const LogUniform& range) { return Map{{"loguniform", ends(range)}}; },
                 [&](const IntRange& range) { return Map{{"int", ends(range)}}; },
                 [](const Choice& choice) { return Map{{"choice", choice.values}}; }},
      domain);
}

Value settings_of(const Space& space) {
  Config nested;
  for (const auto& [name, domain] : space) {
    std::string key;
    for (const char letter : name) key += letter == '.' ? ".group." : std::string(1, letter);
    nested.set(key, settings_of(domain));
  }
  return nested.entries();
}

Value settings_of(const PolicyChoice& policy) {
  return std::visit(
      Overloaded{[](Fifo) { return Value("fifo"); },
                 [](const Pbt& pbt) -> Value {
                   return Map{{"pbt", Map{{"interval", pbt.interval},
                                          {"donor_fraction", pbt.donor_fraction},
                                          {"replaced_fraction", pbt.replaced_fraction},
                                          {"resample_probability", pbt.resample_probability},
                                          {"factors", list_of(pbt.factors)}}}};
                 }},
      policy);
}

Value resources_of(const Study& study) {
  const Resources& resources = study.resources;
  return Map{{"gpus", study.gpus_parameter.empty() ? Value(resources.gpus)
                                                   : Map{{"param", study.gpus_parameter}}},
             {"ranks", or_null(resources.ranks)},
             {"cpus", or_null(resources.cpus)},
             {"memory", fmt::format("{}B", resources.memory_bytes)},
             {"gpu_memory", fmt::format("{}B", resources.gpu_memory_bytes)},
             {"require", resources.require_nvlink ? Value("nvlink") : Value()},
             {"mix_models", resources.mix_models},
             {"bind", resources.bind}};
}

}  // namespace

Value settings_of(const Study& study) {
  return Map{{"name", study.name},
             {"program", path_or_null(study.program)},
             {"trainable", or_null(study.trainable)},
             {"command", list_of(study.command)},
             {"directory", study.command.empty() ? Value() : path_or_null(study.directory / ".")},
             {"env", map_of(study.env)},
             {"metric", study.metric},
             {"mode", study.mode == Mode::min ? "min" : "max"},
             {"metric_pattern", or_null(study.metric_pattern)},
             {"trials", study.trials},
             {"seed", study.seed},
             {"resources", resources_of(study)},
             {"max_concurrent", or_null(study.max_concurrent)},
             {"space", settings_of(study.space)},
             {"policy", settings_of(study.policy)},
             {"stop", Map{{"iterations", or_null(study.stop.iterations)}}},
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
