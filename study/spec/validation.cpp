#include "study/spec/validation.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/process/child.h"
#include "runtime/text.h"
#include "scheduler/placement/feasibility.h"
#include "study/kinds/command/invocation.h"
#include "study/kinds/command/placeholders.h"
#include "study/kinds/command/report_reader.h"
#include "study/kinds/python.h"
#include "study/spec/algorithm_settings.h"
#include "trainers/trial_host.h"

namespace corral::detail {
namespace {

void require(bool holds, const std::string& key, const std::string& problem) {
  if (!holds) throw InvalidKey(key, problem);
}

void validate_timeouts(const Timeouts& timeout) {
  for (const auto& [name, limit] :
       {std::pair("iteration", timeout.iteration), std::pair("trial", timeout.trial),
        std::pair("study", timeout.study)}) {
    require(!limit || *limit > Seconds(), std::string("timeout.") + name,
            "must be above 0; leave it out for no limit");
  }
  require(timeout.grace >= Seconds(), "timeout.grace", "must be 0 or more");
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

void validate_command(const Study& study, const Policy& policy) {
  require(study.trainable.empty() && study.program.empty(), "command",
          "give either a command, or a program and its trainable");
  require(!study.warm.value_or(false), "warm", "a command starts afresh for each trial; remove it");
  require(!study.command[0].empty(), "command", "its first word must name a program");
  for (const std::string& word : study.command)
    check_key("command", [&] { check_placeholders(word, study.space); });
  check_key("metric_pattern", [&] { ReportReader(study.metric, study.metric_pattern); });
  require(!policy.uses_checkpoints(), "policy",
          "it pauses or clones trials, which needs checkpoints, and corral cannot checkpoint a "
          "command; use a policy that only stops trials, or write a trainable");
}

void validate_gpus_parameter(const PlanSpec& spec) {
  const std::string& name = spec.gpus_parameter;
  const auto found = spec.space.find(name);
  require(
      found != spec.space.end(), "resources.gpus",
      fmt::format("the space has no parameter '{}'; {}", name, suggest(name, keys_of(spec.space))));
  require(found->second.when.empty(), "resources.gpus",
          fmt::format("every trial needs '{}', so it cannot have a 'when'", name));
  const auto is_count = [](const Value& value) {
    const auto* count = value.get_if<std::int64_t>();
    return count != nullptr && *count >= 0 && std::in_range<int>(*count);
  };
  require(std::ranges::all_of(possible_gpu_counts(spec), is_count), "resources.gpus",
          fmt::format("'{}' must take only whole numbers from 0 up, as in {{choice: [1, 2, 4]}}",
                      name));
}

template <class Interface, class Choice>
void validate_custom_name(const std::string& key, const Choice& choice) {
  const auto* custom = std::get_if<Custom<Interface>>(&choice);
  require(custom == nullptr || (!custom->name.empty() && !is_built_in(custom->name)), key,
          "give yours a name of its own");
}

}  // namespace

PlanSpec validated_spec(const Study& study) {
  require(!study.trainable.empty() || !study.command.empty() || !study.python.empty(), "trainable",
          "missing; name the trainable that the program registers, or give python or a command");
  require(!study.metric.empty(), "metric",
          "missing; name the reported value to optimise, such as loss");
  require(study.trials >= 1 && study.trials <= kMaxTrials, "trials",
          fmt::format("must be from 1 to {}", kMaxTrials));
  require(study.max_concurrent.value_or(1) >= 1, "max_concurrent",
          "must be 1 or more; leave it out to run as many as fit");
  validate(study.stop);
  require(study.checkpoint.every.value_or(0) >= 0, "checkpoint.every",
          "must be 0 (only the last) or more");
  require(study.checkpoint.keep >= 1, "checkpoint.keep", "must be 1 or more");
  require(study.max_failures >= 0, "max_failures", "must be 0 or more");
  require(study.give_up_after >= 0, "give_up_after", "must be 0 (never) or more");
  validate_timeouts(study.timeout);
  check_key("resources", [&] { validate(study.resources); });
  validate_custom_name<Searcher>("search", study.search);
  validate_custom_name<Policy>("policy", study.policy);
  PlanSpec spec{.objective = {study.metric, study.mode, study.judge_by, study.unit},
                .trials = study.trials,
                .seed = study.seed,
                .resources = study.resources,
                .gpus_parameter = study.gpus_parameter,
                .max_concurrent = study.max_concurrent,
                .space = study.space,
                .initial = study.initial,
                .search = study.search,
                .policy = study.policy,
                .stop = study.stop,
                .checkpoint = study.checkpoint,
                .max_failures = study.max_failures,
                .timeout = study.timeout,
                .give_up_after = study.give_up_after,
                .can_save = study.command.empty()};
  make_config_source(spec);
  const std::unique_ptr<Policy> policy = make_policy(spec);
  if (!study.gpus_parameter.empty()) validate_gpus_parameter(spec);
  validate_env(study);
  if (!study.python.empty()) {
    require(study.trainable.empty() && study.command.empty(), "python",
            "give only one of python, trainable and command");
    check_key("python", [&] { validate_python_target(study.python); });
  }
  if (study.command.empty()) {
    require(study.metric_pattern.empty(), "metric_pattern",
            "only a command's output is matched; remove it");
  } else {
    validate_command(study, *policy);
  }
  return spec;
}

void check_fit(const PlanSpec& spec, const Nodes& nodes) {
  const Allocator allocator(nodes);
  try {
    for (const Resources& request : possible_requests(spec, nodes[0])) allocator.check(request);
  } catch (const Infeasible& error) {
    throw Infeasible(fmt::format("a trial {}", error.what()));
  }
}

void check_fit(const PlanSpec& spec, const Nodes& nodes, const TrialRecord& trial) {
  if (spec.gpus_parameter.empty()) return;
  try {
    Allocator(nodes).check(request_for(spec, nodes[0], trial.config));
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
  if (!study.command.empty()) {
    check_key("command", [&] { check_runnable(study); });
    return;
  }
  const GroupOptions host{.program = program_of(study, simulated)};
  std::vector<std::string> registered;
  try {
    registered = spawn_group<TrialHost>(cluster, host)[0].call<&TrialHost::trainables>().get();
  } catch (const RemoteError& error) {
    throw InvalidKey("python", error.message());
  } catch (const ActorDied& error) {
    if (study.python.empty()) throw InvalidKey("program", error.cause());
    if (!mentions(error.cause(), {"exited with"})) throw InvalidKey("python", error.cause());
    throw InvalidKey("python",
                     fmt::format("{}; if it lacks the corral module, run this in "
                                 "corral's source folder: {} -m pip install .",
                                 split(error.cause(), ';')[0], host.program.command.at(0)));
  }
  if (!study.python.empty()) return;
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
