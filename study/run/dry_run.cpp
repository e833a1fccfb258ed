#include "corral/dry_run.h"

#include <algorithm>
#include <deque>
#include <set>

#include <fmt/core.h>

#include "actors/driver.h"
#include "runtime/text.h"
#include "study/kinds/command/placeholders.h"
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
                       placement.node};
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
  for (const auto& [uuid, reason] : busy_gpus(node, options.busy_above_bytes)) {
    capacity.set_busy(uuid, reason);
    result.warnings.push_back(fmt::format("GPU {} {}; it is skipped until it is free",
                                          std::ranges::find(node.gpus, uuid, &Gpu::uuid)->name(),
                                          reason));
  }
}

void add_idle_gpus(const NodeCapacity& capacity, DryRun& result) {
  const std::vector<int> idle = numbers_of(capacity.idle_gpus());
  result.idle_gpus.insert(result.idle_gpus.end(), idle.begin(), idle.end());
  if (!capacity.topology().name.empty()) result.nodes.push_back({capacity.topology().name, idle});
}

/// Joins a Plan to an Allocator, as a run does, and stops at the first trial that has to wait.
DryRun place(PlanSpec spec, const Nodes& nodes, const ClusterOptions& options) {
  // A file may not say how many CPUs there are.
  const std::size_t most_listed = std::max<std::size_t>(count_gpus(nodes) + 1, 1024);
  check_fit(spec, nodes);
  DryRun result{.simulated = nodes[0].simulated, .warnings = warnings_about(spec, nodes)};
  Allocator allocator(nodes, current_environment());
  if (!is_allocation(nodes)) skip_busy_gpus(allocator.node(0), options, result);

  spec.always_asks = true;  // To learn what the next trial would wait for.
  Plan plan(spec, nodes);
  for (Effects next = plan.begin();
       !next.actions.empty() && result.placements.size() < most_listed;) {
    const AttemptId attempt = next.actions[0].attempt;
    allocator.submit(attempt.trial, plan.request_of(attempt.trial));
    const auto outcome = std::move(allocator.decide().at(0).outcome);
    if (const auto* wait = std::get_if<Allocator::Wait>(&outcome)) {
      result.waiting_for = wait->reason;
      break;
    }
    const Placement& placement = std::get<Lease>(outcome).placement();
    result.placements.push_back(describe(plan.trials()[attempt.trial], placement));
    add_new(placement.warnings, result);
    next = plan.on(attempt, event::Placed{numbers_of(placement.gpus), placement.node}, Seconds());
  }
  if (result.waiting_for.empty() && std::ssize(result.placements) < spec.trials &&
      spec.max_concurrent == std::ssize(result.placements)) {
    result.waiting_for =
        fmt::format("needs one of the {} places that max_concurrent allows", *spec.max_concurrent);
  }
  for (std::size_t node = 0; node < nodes.size(); ++node)
    add_idle_gpus(allocator.node(node), result);
  return result;
}

}  // namespace

DryRun dry_run(const Study& study, const ClusterOptions& options, std::optional<int> nodes) {
  const PlanSpec spec = validated_spec(study);
  DryRun result = place(spec, nodes_for(options, nodes), options);
  for (PlannedTrial& planned : result.placements) {
    const Placeholders values(planned.config, planned.trial, "{trial_dir}");
    for (const auto& [name, value] : values.fill(study.env)) planned.env[name] = value;
    planned.command = values.fill(study.command);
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
  const PlanSpec spec = validated_spec(study);
  DryRun result = place(spec, nodes_for(options, nodes), options);
  if (!trials && !result.placements.empty()) result.waiting_for.clear();
  return result;
}

}  // namespace corral
