#include "study/run/steering_check.h"

#include <fmt/core.h>

#include "actors/driver.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "study/spec/algorithm_settings.h"
#include "study/spec/study_file.h"
#include "study/spec/validation.h"

namespace corral::detail {
namespace {

Config keys_in(const Study& study) { return object_in(settings_of(study)); }

Study with_limits(Study study, const std::vector<std::string>& overrides) {
  const Algorithms own = algorithms_of(study);
  const Study changed = with_overrides(study, overrides, own);
  if (overrides.empty()) return study;
  // Reading a study again makes its paths absolute, which is no change of the user's.
  Study allowed = with_overrides(study, {fmt::format("trials={}", study.trials)}, own);
  adopt_limits(allowed, changed);
  if (const auto others = changed_keys(keys_in(allowed), keys_in(changed)); !others.empty()) {
    throw InvalidInput(fmt::format(
        "{} cannot change while the study runs; stop it, and use 'corral resume --set'. "
        "These can: {}",
        join(others), kSteerableKeys));
  }
  adopt_limits(study, changed);
  return study;
}

void make_room_for(std::size_t added, Study& study, const Plan& plan) {
  // An added config takes the place of one that would have been drawn, but not of one in a grid.
  if (std::holds_alternative<GridSearch>(study.search) && study.trials == plan.study().trials)
    study.trials += static_cast<int>(added);
  const std::size_t least = plan.configs_promised() + added;
  if (std::cmp_greater_equal(study.trials, least)) return;
  if (study.trials != plan.study().trials) {
    throw InvalidInput(fmt::format(
        "trials is {}, and the study already has {}{}; it counts them all, so give --trials {} or "
        "more",
        study.trials, plan.configs_promised(), added > 0 ? " beside those to be added" : "",
        least));
  }
  study.trials = static_cast<int>(least);
}

std::string describe_added(const Config& config, const Space& space) {
  std::string line = "to try next: " + (config == Config() ? "a drawn config" : config.to_string());
  for (const auto& [name, parameter] : space) {
    if (config.contains(name) && !lies_in(parameter.domain, config.get<Value>(name)))
      line += fmt::format("; warning: {} lies outside the space, and is tried as it is", name);
  }
  return line;
}

void check_devices(const Steering& steering, const Plan& plan) {
  try {
    check_fit(steering.study, steering.nodes);
    for (const TrialRecord& trial : plan.trials()) {
      if (!trial.finished()) check_fit(steering.study, steering.nodes, trial);
    }
  } catch (const Infeasible& error) {
    if (!steering.devices) throw;
    throw Infeasible(fmt::format("with only the devices {}, {}", *steering.devices,
                                 split(error.what(), '\n')[0]));
  }
}

}  // namespace

Steering steering_for(const SteerOptions& request, const Plan& plan, const Cluster& cluster) {
  if (plan.winding_up())
    throw InvalidInput("the study is stopping; give the changes to 'corral resume'");
  if (!request.add.empty() && std::holds_alternative<Replay>(plan.study().policy))
    throw InvalidInput("a replay follows its schedule, and tries no other config");
  Steering steering{
      .study = with_limits(plan.study(), request.overrides),
      .added = request.add,
      .devices = request.devices,
      .nodes = request.devices ? nodes_with_devices(cluster, *request.devices) : nodes_of(cluster)};
  Study& study = steering.study;
  make_room_for(request.add.size(), study, plan);

  const Config before = keys_in(plan.study());
  const Config after = keys_in(study);
  for (const std::string& key : changed_keys(before, after)) {
    steering.changes.push_back(fmt::format("{}: {} -> {}", key, to_json(before.get(key, Value())),
                                           to_json(after.get(key, Value()))));
  }
  if (steering.nodes[0].gpus != nodes_of(cluster)[0].gpus) {
    steering.changes.push_back(fmt::format("devices: {} -> {}", names_of(nodes_of(cluster)[0].gpus),
                                           names_of(steering.nodes[0].gpus)));
  }
  for (const Config& config : request.add) {
    study.initial.push_back(config);
    steering.changes.push_back(describe_added(config, study.space));
  }

  try {
    validate(study);
  } catch (const InvalidKey& error) {
    if (error.key() != "initial") throw;
    throw InvalidInput(fmt::format("a config to add{}", error.what() + error.key().size()));
  }
  check_devices(steering, plan);
  return steering;
}

}  // namespace corral::detail
