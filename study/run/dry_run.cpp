#include "corral/dry_run.h"

#include <algorithm>
#include <deque>
#include <set>

#include <fmt/core.h>

#include "actors/driver.h"
#include "actors/sharing.h"
#include "runtime/text.h"
#include "scheduler/placement/reservation.h"
#include "study/kinds/command/words.h"
#include "study/kinds/trial_kind.h"
#include "study/spec/validation.h"
#include "study/spec/warnings.h"
#include "tuning/plan/plan.h"

namespace corral {
namespace {

using namespace detail;

PlannedTrial describe(const TrialRecord& trial, const Placement& placement) {
  std::set<int> numa;
  for (const Gpu& gpu : placement.gpus) {
    if (gpu.numa) numa.insert(*gpu.numa);
  }
  PlannedTrial planned{trial.id,
                       trial.config,
                       numbers_of(placement.gpus),
                       placement.link,
                       {numa.begin(), numa.end()},
                       {},
                       placement.environment,
                       {},
                       placement.node,
                       placement.gpu_share};
  for (const RankPlacement& rank : placement.ranks)
    planned.ranks.push_back({rank.ordinal, rank.cpus, rank.threads});
  return planned;
}

void add_new(const std::vector<std::string>& warnings, DryRun& result) {
  for (const std::string& warning : warnings) {
    if (std::ranges::count(result.warnings, warning) == 0) result.warnings.push_back(warning);
  }
}

Nodes copies_of(const Topology& node, int count) {
  constexpr int kMostNodes = 1024;
  if (count < 1 || count > kMostNodes)
    throw InvalidInput(fmt::format("nodes must be from 1 to {}, and is {}", kMostNodes, count));
  Nodes nodes(count, node);
  for (int i = 0; i < count; ++i) nodes[i].name = fmt::format("n{}", i + 1);
  if (node.simulated) return nodes;
  for (Topology& copy : nodes)
    copy.notes.emplace_back("each node is taken to be like this machine; --topology plays another");
  return nodes;
}

Nodes nodes_for(const ClusterOptions& options, std::optional<int> count) {
  if (count) return copies_of(topology_for(options), *count);
  const auto allocation = cluster_on_allocation(options, [] { return std::filesystem::path(); });
  return allocation ? nodes_of(*allocation) : Nodes{topology_for(options)};
}

void skip_busy_gpus(NodeCapacity& capacity, const ClusterOptions& options, DryRun& result) {
  const Topology& node = capacity.topology();
  const NodeUse use = use_of(node, options.busy_above_bytes);
  result.waiting_runs = static_cast<int>(std::ranges::count_if(use.runs, &RunClaim::waits));
  std::map<std::string, std::vector<Gpu>> by_reason;
  for (const Gpu& gpu : node.gpus) {
    const auto busy = use.busy.find(gpu.uuid);
    if (busy == use.busy.end()) {
      result.free_gpus.push_back(gpu.number);
    } else {
      capacity.set_busy(gpu.uuid, busy->second);
      by_reason[busy->second].push_back(gpu);
    }
  }
  for (const auto& [reason, gpus] : by_reason)
    result.warnings.push_back(
        fmt::format("{} {}; it is skipped until it is free", each_of(gpus), reason));
}

void add_idle_gpus(const NodeCapacity& capacity, DryRun& result) {
  const std::vector<int> idle = numbers_of(capacity.idle_gpus());
  result.idle_gpus.insert(result.idle_gpus.end(), idle.begin(), idle.end());
  if (!capacity.topology().name.empty()) result.nodes.push_back({capacity.topology().name, idle});
}

/// Joins a Plan to an Allocator, as a run does, and stops at the first trial that has to wait.
DryRun place(const Study& study, const Nodes& nodes, const ClusterOptions& options) {
  // A file may not say how many CPUs there are.
  const std::size_t most_listed = std::max<std::size_t>(count_gpus(nodes) + 1, 1024);
  check_fit(study, nodes);
  DryRun result{.simulated = nodes[0].simulated, .warnings = warnings_about(study, nodes)};
  Allocator allocator(nodes, current_environment());
  if (!is_allocation(nodes)) skip_busy_gpus(allocator.node(0), options, result);

  if (study.pack == Pack::automatic) {
    result.warnings.emplace_back(
        "pack: auto first measures trials alone, as is shown here, and then puts more on each GPU");
  }

  ConfigSource configs = make_config_source(study);
  Plan plan(study, abilities_of(study), nodes);
  plan.ignore_headroom();
  for (Event event = event::Tick{}; result.placements.size() < most_listed;) {
    const Effects effects = plan.on(event, Seconds());
    for (const Observation& observation : effects.to_tell) configs.tell(observation);
    if (effects.ask) {
      event = event::Suggested{configs.ask(*effects.ask)};
      continue;
    }
    if (effects.actions.empty()) break;
    const auto& [attempt, start] = effects.actions[0];
    const Resources& request = std::get<action::Start>(start).resources;
    allocator.submit(attempt.trial, request);
    const auto outcome = std::move(allocator.decide().at(0).outcome);
    if (const auto* wait = std::get_if<Allocator::Wait>(&outcome)) {
      result.waiting_for = wait->reason;
      break;
    }
    const auto& lease = std::get<Lease>(outcome);
    Placement placement = divide(nodes[lease.node()], lease.placement(), request, study.helpers,
                                 current_environment())
                              .own;
    placement.gpus = lease.placement().gpus;
    result.placements.push_back(describe(plan.trials()[attempt.trial], placement));
    add_new(placement.warnings, result);
    event = event::OfAttempt{attempt, event::Placed{placement}};
  }
  if (result.waiting_for.empty() && std::ssize(result.placements) < trial_count(study) &&
      study.max_concurrent == std::ssize(result.placements)) {
    result.waiting_for =
        fmt::format("needs one of the {} places that max_concurrent allows", *study.max_concurrent);
  }
  for (std::size_t node = 0; node < nodes.size(); ++node)
    add_idle_gpus(allocator.node(node), result);
  return result;
}

}  // namespace

DryRun dry_run(const Study& study, const ClusterOptions& options, std::optional<int> nodes) {
  validate(study);
  DryRun result = place(study, nodes_for(options, nodes), options);
  for (PlannedTrial& planned : result.placements) {
    const Placeholders values(TrialValues::of(study, planned.trial, planned.config, "{trial_dir}"));
    for (const auto& [name, value] : values.fill(study.env)) planned.env[name] = value;
    planned.command = fill_words(study.command, values);
  }
  try {
    // It needs no GPU, so no second probe.
    check_trial_code(study, Cluster({.simulate = 1}), result.simulated);
  } catch (const InvalidKey& error) {
    // The node in the file may have what this machine lacks.
    const bool absent = !study.command.empty() ||
                        (!study.program.empty() && !std::filesystem::exists(study.program));
    if (options.topology.empty() || !absent) throw;
    result.warnings.push_back(
        study.command.empty()
            ? fmt::format("the program {} is not on this machine, so the trainable was not checked",
                          study.program.string())
            : fmt::format("on this machine, {}", error.what()));
  }
  return result;
}

DryRun dry_run(const Resources& request, const ClusterOptions& options, std::optional<int> trials,
               std::optional<int> nodes) {
  const Study study{.trainable = "none",
                    .metric = "none",
                    .trials = trials.value_or(kMaxTrials),
                    .resources = request};
  validate(study);
  DryRun result = place(study, nodes_for(options, nodes), options);
  if (!trials && !result.placements.empty()) result.waiting_for.clear();
  return result;
}

}  // namespace corral
