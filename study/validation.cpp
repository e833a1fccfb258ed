#include "corral/study/validation.h"

#include <algorithm>

#include <fmt/core.h>

#include "corral/runtime/overloaded.h"
#include "corral/runtime/process/child.h"
#include "corral/runtime/text.h"
#include "corral/scheduler/placement/feasibility.h"
#include "corral/scheduler/plan.h"
#include "corral/trainers/trial_host.h"

namespace corral::detail {
namespace {

void require(bool holds, const std::string& key, const std::string& problem) {
  if (!holds) throw InvalidKey(key, problem);
}

void validate_as(const std::string& key, const auto& value) {
  try {
    validate(value);
  } catch (const InvalidInput& error) {
    throw InvalidKey(key, error.what());
  }
}

void validate_space(const Space& space) {
  for (const auto& [name, domain] : space) {
    const std::string key = "space." + name;
    require(std::ranges::count(split(name, '.'), "") == 0, key,
            "a parameter's name, and each dotted part of it, needs a letter or digit");
    const auto inside = space.lower_bound(name + ".");
    require(inside == space.end() || !inside->first.starts_with(name + "."), key,
            "this is both a parameter and a group; rename one");
    validate_as(key, domain);
  }
}

void validate_gpus_parameter(const Study& study) {
  const auto found = study.space.find(study.gpus_parameter);
  require(found != study.space.end(), "resources.gpus",
          fmt::format("the space has no parameter '{}'; {}", study.gpus_parameter,
                      suggest(study.gpus_parameter, keys_of(study.space))));
  const auto is_count = [](const Value& value) {
    const auto* count = value.get_if<std::int64_t>();
    return count != nullptr && *count >= 0 && std::in_range<int>(*count);
  };
  const bool counts = std::visit(
      Overloaded{[&](const Value& constant) { return is_count(constant); },
                 [&](const Choice& choice) { return std::ranges::all_of(choice.values, is_count); },
                 [&](const IntRange& range) { return is_count(range.low) && is_count(range.high); },
                 [](const auto&) { return false; }},
      found->second);
  require(counts, "resources.gpus",
          fmt::format("'{}' must take only whole numbers from 0 up, as in {{choice: [1, 2, 4]}}",
                      study.gpus_parameter));
}

}  // namespace

PlanSpec validated_spec(const Study& study) {
  require(!study.trainable.empty(), "trainable",
          "missing; name the trainable that the program registers");
  require(!study.metric.empty(), "metric",
          "missing; name the reported value to optimise, such as loss");
  require(study.trials >= 1 && study.trials <= kMaxTrials, "trials",
          fmt::format("must be from 1 to {}", kMaxTrials));
  require(study.max_concurrent.value_or(1) >= 1, "max_concurrent",
          "must be 1 or more; leave it out to run as many as fit");
  require(study.stop.iterations.value_or(1) >= 1, "stop.iterations", "must be 1 or more");
  require(study.checkpoint.every >= 0, "checkpoint.every", "must be 0 (only the last) or more");
  require(study.checkpoint.keep >= 1, "checkpoint.keep", "must be 1 or more");
  require(study.max_failures >= 0, "max_failures", "must be 0 or more");
  validate_as("resources", study.resources);
  validate_space(study.space);
  if (const auto* pbt = std::get_if<Pbt>(&study.policy)) validate_as("policy", *pbt);
  if (!study.gpus_parameter.empty()) validate_gpus_parameter(study);
  return {
      {study.metric, study.mode}, study.trials, study.seed,   study.resources, study.gpus_parameter,
      study.max_concurrent,       study.space,  study.policy, study.stop,      study.checkpoint,
      study.max_failures};
}

void check_fit(const PlanSpec& spec, const Topology& node) {
  const Allocator allocator(node);
  try {
    for (const Resources& request : Plan(spec, node).possible_requests()) allocator.check(request);
  } catch (const Infeasible& error) {
    throw Infeasible(fmt::format("a trial {}", error.what()));
  }
}

void check_trainable(const Study& study, const Cluster& cluster) {
  std::vector<std::string> registered;
  try {
    registered =
        cluster.spawn<TrialHost>({.program = study.program}).call<&TrialHost::trainables>().get();
  } catch (const ActorDied& error) {
    throw InvalidKey("program", error.cause());
  }
  if (std::ranges::count(registered, study.trainable) > 0) return;
  const std::string program = study.program.empty() ? this_program().at(0) : study.program.string();
  if (registered.empty())
    throw InvalidKey("program",
                     fmt::format("{} registers no trainables; name the program that has '{}'",
                                 program, study.trainable));
  throw InvalidKey("trainable", fmt::format("{} has no trainable '{}'; it registers: {}", program,
                                            study.trainable, join(registered)));
}

}  // namespace corral::detail
