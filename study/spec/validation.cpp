#include "study/spec/validation.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/text.h"
#include "scheduler/placement/feasibility.h"
#include "scheduler/placement/gpu_share.h"
#include "study/kinds/command/invocation.h"
#include "study/kinds/command/placeholders.h"
#include "study/kinds/trial_kind.h"
#include "study/spec/algorithm_settings.h"
#include "study/spec/objective_keys.h"
#include "tuning/plan/stop_rules.h"

namespace corral::detail {
namespace {

void validate_timeouts(const Timeouts& timeout) {
  for (const auto& [name, limit] :
       {std::pair("iteration", timeout.iteration), std::pair("trial", timeout.trial),
        std::pair("study", timeout.study)}) {
    require_key(!limit || *limit > Seconds(), std::string("timeout.") + name,
                "must be above 0; leave it out for no limit");
  }
  require_key(timeout.grace >= Seconds(), "timeout.grace", "must be 0 or more");
}

void validate_env(const Study& study) {
  for (const auto& variable : study.env) {
    check_key("env." + variable.first, [&] {
      validate_variable(variable.first, variable.second);
      if (is_set_for_trials(variable.first))
        throw InvalidInput("corral sets this for each rank of each trial; remove it");
      check_placeholders(variable.second, study.space);
    });
  }
}

void validate_gpus_parameter(const Study& study) {
  const std::string& name = study.gpus_parameter;
  const auto found = study.space.find(name);
  require_key(found != study.space.end(), "resources.gpus",
              fmt::format("the space has no parameter '{}'; {}", name,
                          suggest(name, keys_of(study.space))));
  require_key(found->second.when.empty(), "resources.gpus",
              fmt::format("every trial needs '{}', so it cannot have a 'when'", name));
  const auto is_count = [](const Value& value) {
    const auto* count = value.get_if<std::int64_t>();
    return count != nullptr && *count >= 0 && std::in_range<int>(*count);
  };
  require_key(
      std::ranges::all_of(possible_gpu_counts(study), is_count), "resources.gpus",
      fmt::format("'{}' must take only whole numbers from 0 up, as in {{choice: [1, 2, 4]}}",
                  name));
}

void validate_sharing(const Study& study) {
  const Resources& resources = study.resources;
  require_key(!shares_gpu(resources) || study.gpus_parameter.empty(), "resources.gpus",
              "a parameter gives whole GPUs, so it cannot go with a share");
  if (study.pack != Pack::automatic) return;
  require_key(!shares_gpu(resources), "pack",
              "auto finds each trial's share by itself; remove it, or set resources.gpus to 1");
  require_key(resources.gpus == 1 && rank_count(resources) == 1 && study.gpus_parameter.empty(),
              "pack",
              "auto is for trials of one GPU and one rank; remove it, or set resources.gpus to 1");
}

void validate_helpers(const Study& study) {
  const HelperResources& helpers = study.helpers;
  require_key(helpers.gpus >= 0 && helpers.gpus <= kMaxGpus, "helpers.gpus",
              fmt::format("must be from 0 to {}", kMaxGpus));
  require_key(helpers.cpus >= 0 && helpers.cpus <= kMaxCpuNumber, "helpers.cpus",
              fmt::format("must be from 0 to {}", kMaxCpuNumber));
  require_key(helpers == HelperResources() || study.command.empty(), "helpers",
              "only a Python or C++ trial can spawn helpers; give a command all in resources");
  require_key(helpers.gpus == 0 || !shares_gpu(study.resources), "helpers.gpus",
              "they cannot go with a share of a GPU; give the trial a whole one");
  require_key(helpers == HelperResources() || study.pack != Pack::automatic, "pack",
              "auto cannot measure a trial's helpers; remove it");
}

template <class Interface, class Choice>
void validate_custom_name(const std::string& key, const Choice& choice) {
  const auto* custom = std::get_if<Custom<Interface>>(&choice);
  require_key(custom == nullptr || (!custom->name.empty() && !is_built_in(custom->name)), key,
              "give yours a name of its own");
}

}  // namespace

void validate(const Study& study) {
  require_key(
      !study.trainable.empty() || !study.command.empty() || !study.python.empty(), "trainable",
      "missing; name the trainable that the program registers, or give python or a command");
  require_key(study.trials >= 1 && study.trials <= kMaxTrials, "trials",
              fmt::format("must be from 1 to {}", kMaxTrials));
  validate_objectives(study);
  require_key(study.max_concurrent.value_or(1) >= 1, "max_concurrent",
              "must be 1 or more; leave it out to run as many as fit");
  validate(study.stop);
  require_key(study.checkpoint.every.value_or(0) >= 0, "checkpoint.every",
              "must be 0 (only the last) or more");
  require_key(study.checkpoint.keep >= 1, "checkpoint.keep", "must be 1 or more");
  require_key(study.max_failures >= 0, "max_failures", "must be 0 or more");
  require_key(study.give_up_after >= 0, "give_up_after", "must be 0 (never) or more");
  validate_timeouts(study.timeout);
  check_key("resources", [&] { validate(study.resources); });
  validate_sharing(study);
  validate_helpers(study);
  validate_custom_name<Searcher>("search", study.search);
  validate_custom_name<Policy>("policy", study.policy);
  make_config_source(study);
  make_policy(study);
  if (!study.gpus_parameter.empty()) validate_gpus_parameter(study);
  validate_env(study);
  kind_of(study).validate(study);
}

void check_fit(const Study& study, const Nodes& nodes) {
  const Allocator allocator(nodes);
  try {
    for (const Resources& request : possible_requests(study, nodes[0])) allocator.check(request);
  } catch (const Infeasible& error) {
    throw Infeasible(fmt::format("a trial{} {}",
                                 study.helpers == HelperResources() ? "" : " with its helpers",
                                 error.what()));
  }
}

void check_fit(const Study& study, const Nodes& nodes, const TrialRecord& trial) {
  if (study.gpus_parameter.empty()) return;
  try {
    Allocator(nodes).check(request_for(study, nodes[0], trial.config));
  } catch (const Infeasible& error) {
    throw Infeasible(fmt::format("trial {} {}", trial.id, error.what()));
  }
}

void check_trial_code(const Study& study, const Cluster& cluster, bool simulated) {
  if (!study.directory.empty() && !std::filesystem::is_directory(study.directory)) {
    throw InvalidKey("directory",
                     fmt::format("the trials' folder {} is not there; name another with --set "
                                 "directory=FOLDER",
                                 study.directory.string()));
  }
  kind_of(study).check_code(study, cluster, simulated);
}

}  // namespace corral::detail
