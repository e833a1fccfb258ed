#include "study/kinds/command_kind.h"

#include "runtime/error.h"
#include "study/kinds/command/command_host.h"
#include "study/kinds/command/placeholders.h"
#include "study/kinds/command/report_reader.h"

namespace corral::detail {

void CommandKind::validate(const Study& study) const {
  require_key(study.trainable.empty() && study.program.empty(), "command",
              "give either a command, or a program and its trainable");
  require_key(!study.warm.value_or(false), "warm",
              "a command starts afresh for each trial; remove it");
  require_key(!study.command[0].empty(), "command", "its first word must name a program");
  for (const std::string& word : study.command)
    check_key("command", [&] { check_placeholders(word, study.space); });
  check_key("metric_pattern", [&] { ReportReader(study.metric, study.metric_pattern); });
  require_key(!make_policy(study)->uses_checkpoints(), "policy",
              "it pauses or clones trials, which needs checkpoints, and corral cannot checkpoint a "
              "command; use a policy that only stops trials, or write a trainable");
}

void CommandKind::check_code(const Study& study, const Cluster& /*cluster*/,
                             bool /*simulated*/) const {
  check_key("command", [&] { check_runnable(study); });
}

Hosts CommandKind::spawn(const Study& study, const Cluster& cluster, GroupOptions options) const {
  const Group<CommandHost> group = spawn_group<CommandHost>(cluster, options);
  const auto run = [group, &study, launches_its_ranks = options.resources.ranks == 1](
                       const AttemptSpec& spec, const Handle<ReportService>& reports) {
    return group.call_all<&CommandHost::run>(
        CommandSpec{study.command, study.env, study.directory, study.metric, study.metric_pattern,
                    launches_its_ranks, study.max_failures, spec.trial, spec.attempt, spec.seed,
                    spec.folder, spec.start.config},
        reports);
  };
  return {group, run, 1};
}

}  // namespace corral::detail
