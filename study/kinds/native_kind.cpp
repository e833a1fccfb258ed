#include "study/kinds/native_kind.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/process/child.h"
#include "runtime/text.h"
#include "study/interrupt.h"
#include "trainers/trial_host.h"

namespace corral::detail {

void NativeKind::validate(const Study& study) const {
  require_key(study.metric_pattern.empty(), "metric_pattern",
              "only a command's output is matched; remove it");
  require_key(study.tensorboard.empty(), "tensorboard",
              "only a command's files are read; remove it");
  require_key(!study.in_trial_dir, "in_trial_dir",
              "it is for a command; use the trial's folder in your code");
  require_key(
      study.checkpoint.path.empty() && study.checkpoint.resume_args.empty(), "checkpoint",
      "path and resume_args are for a command, which saves by itself; track() the state instead");
}

void NativeKind::check_code(const Study& study, const Cluster& cluster, bool /*simulated*/) const {
  std::vector<std::string> registered;
  try {
    registered = trainables_of(registering_program(study), cluster);
  } catch (const ActorDied& error) {
    throw InvalidKey("program", error.cause());
  }
  const std::string program = study.program.empty() ? this_program().at(0) : study.program.string();
  require_key(!registered.empty(), "program",
              fmt::format("{} registers no trainables; name the program that has '{}'", program,
                          study.trainable));
  require_key(std::ranges::count(registered, study.trainable) > 0, "trainable",
              fmt::format("{} has no trainable '{}'; it registers: {}", program, study.trainable,
                          join(registered)));
}

Hosts NativeKind::spawn(const Study& study, const Cluster& cluster, GroupOptions options) const {
  options.program = registering_program(study);
  return spawn_trainable(cluster, options, study.trainable,
                         std::filesystem::absolute(study.directory / "."));
}

Program registering_program(const Study& study) {
  return study.program.empty() ? Program() : Program{{std::filesystem::absolute(study.program)}};
}

std::vector<std::string> trainables_of(const Program& program, const Cluster& cluster) {
  constexpr Seconds kLookForInterrupt{0.05};
  const Group<TrialHost> host = spawn_group<TrialHost>(cluster, {.program = program});
  const auto names = host[0].call<&TrialHost::trainables>();
  while (wait(std::vector{names}, 1, kLookForInterrupt).empty()) {
    if (Interrupt::ends_waiting())
      throw Interrupted("interrupted while the trial's code was loading; no trial has run");
  }
  return names.get();
}

Hosts spawn_trainable(const Cluster& cluster, const GroupOptions& options, std::string trainable,
                      std::filesystem::path directory) {
  const Group<TrialHost> group = spawn_group<TrialHost>(cluster, options);
  const auto run = [group, trainable = std::move(trainable), directory = std::move(directory)](
                       AttemptSpec spec, const Handle<ReportService>& reports) {
    spec.trainable = trainable;
    spec.directory = directory;
    return group.call_all<&TrialHost::run>(spec, reports);
  };
  return {group, run, static_cast<std::size_t>(rank_count(options.resources))};
}

}  // namespace corral::detail
