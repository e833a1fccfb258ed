#include "study/kinds/command_kind.h"

#include "runtime/error.h"
#include "study/kinds/command/command_host.h"
#include "study/kinds/command/report_reader.h"
#include "study/kinds/command/save_path.h"
#include "study/kinds/command/words.h"
#include "tuning/search/axes.h"

namespace corral::detail {
namespace {

void validate_tensorboard(const Study& study) {
  const std::string& folder = study.tensorboard;
  check_key("tensorboard", [&] { check_placeholders(folder, study.space); });
  const std::set<std::string> names = placeholders_in(folder);
  const bool is_own =
      names.contains("trial_dir") || names.contains("trial_id") ||
      (study.in_trial_dir && !folder.starts_with('/') && !names.contains("source_dir"));
  require_key(folder.empty() || is_own, "tensorboard",
              "trials would read each other's files; name a folder such as \"{trial_dir}\", and if "
              "the script writes to where it runs, set in_trial_dir: true");
}

void validate_checkpoints(const Study& study) {
  const CheckpointRules& rules = study.checkpoint;
  if (rules.path.empty()) {
    require_key(rules.resume_args.empty(), "checkpoint.resume_args",
                "give checkpoint.path too, so that there is something to resume from");
    require_key(
        !make_policy(study)->uses_checkpoints(), "policy",
        "it pauses or clones trials, and corral cannot checkpoint a command unless it knows "
        "where the command saves; give checkpoint: {path: \"{trial_dir}/NAME\"}, or use a "
        "policy that only stops trials");
    return;
  }
  check_key("checkpoint.path", [&] { check_placeholders(save_path_of(study), study.space); });
  for (const std::string& word : rules.resume_args)
    check_key("checkpoint.resume_args", [&] { check_word(word, study.space); });
}

CommandSpec command_spec(const Study& study, const AttemptSpec& attempt, bool launches_its_ranks) {
  const TrialStart& start = attempt.start;
  Command words = study.command;
  if (!start.files.empty())
    words.insert(words.end(), study.checkpoint.resume_args.begin(),
                 study.checkpoint.resume_args.end());
  return {.values = TrialValues::of(study, attempt.trial, start.config, attempt.folder),
          .attempt = attempt.attempt,
          .command = std::move(words),
          .env = study.env,
          .directory = study.in_trial_dir ? attempt.folder : study.directory,
          .launches_its_ranks = launches_its_ranks,
          .max_failures = study.max_failures,
          .metric = study.metric,
          .metric_pattern = study.metric_pattern,
          .tensorboard = study.tensorboard,
          .unit = study.unit,
          .save_path = study.checkpoint.path.empty() ? "" : save_path_of(study),
          .copies_stem = attempt.copies_stem,
          .restored = {start.files, start.step},
          .grace = study.timeout.grace,
          .gpu = {attempt.gpu_share, attempt.is_measured}};
}

}  // namespace

void CommandKind::validate(const Study& study) const {
  require_key(study.trainable.empty() && study.program.empty(), "command",
              "give either a command, or a program and its trainable");
  require_key(!study.warm.value_or(false), "warm",
              "a command starts afresh for each trial; remove it");
  require_key(!study.command[0].empty() && !map_in_word(study.command[0]), "command",
              "its first word must name a program");
  for (const std::string& word : study.command)
    check_key("command", [&] { check_word(word, study.space); });
  check_key("metric_pattern", [&] { ReportReader(study.metric, study.metric_pattern); });
  validate_tensorboard(study);
  validate_checkpoints(study);
}

void CommandKind::check_code(const Study& study, const Cluster& /*cluster*/,
                             bool /*simulated*/) const {
  check_key("command", [&] {
    check_runnable(study);
    const Config sample = Axes(study.space).draw(Random(study.seed));
    check_config_files(study.command, Placeholders(TrialValues::of(study, 0, sample, "")));
  });
}

Hosts CommandKind::spawn(const Study& study, const Cluster& cluster, GroupOptions options) const {
  const Group<CommandHost> group = spawn_group<CommandHost>(cluster, options);
  const auto run = [group, &study, launches_its_ranks = options.resources.ranks == 1](
                       const AttemptSpec& spec, const Handle<ReportService>& reports) {
    return group.call_all<&CommandHost::run>(command_spec(study, spec, launches_its_ranks),
                                             reports);
  };
  return {group, run, 1};
}

}  // namespace corral::detail
