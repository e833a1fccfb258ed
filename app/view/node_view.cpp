#include "app/view/node_view.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/core.h>

#include "app/view/table.h"
#include "runtime/json.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr const char* kSimulatedLabel =
    "Simulated node: a run on it trains on this machine's CPUs.\n";

std::string or_dash(const std::string& text) { return text.empty() ? "-" : text; }

std::string format_links(const Topology& node) {
  std::vector<TableRow> rows{{""}};
  for (std::size_t from = 0; from < node.gpus.size(); ++from) {
    const std::string label = "GPU" + node.gpus[from].name();
    rows[0].push_back(label);
    TableRow& row = rows.emplace_back(TableRow{label});
    for (std::size_t to = 0; to < node.gpus.size(); ++to)
      row.push_back(from == to ? "X" : node.links[from][to].name());
  }
  return format_table(std::move(rows));
}

std::vector<int> ordinals_of(const PlannedTrial& trial) {
  std::vector<int> ordinals;
  for (const PlannedRank& rank : trial.ranks) {
    if (rank.ordinal) ordinals.push_back(*rank.ordinal);
  }
  return ordinals;
}

std::string idle_gpus_in(const DryRun& plan) {
  std::vector<int> idle = plan.idle_gpus;
  if (plan.nodes.empty())
    std::erase_if(idle, [&](int gpu) { return std::ranges::count(plan.free_gpus, gpu) == 0; });
  if (idle.empty()) return "none";
  std::vector<std::string> by_node;
  for (const PlannedNode& node : plan.nodes) {
    if (!node.idle_gpus.empty())
      by_node.push_back(format_cpu_list(node.idle_gpus) + " of " + node.name);
  }
  return by_node.empty() ? join(idle) : join(by_node, "; ");
}

Value placement_json(const PlannedTrial& trial) {
  std::set<int> cpus;
  Value::List ranks;
  for (const PlannedRank& rank : trial.ranks) {
    cpus.insert(rank.cpus.begin(), rank.cpus.end());
    ranks.emplace_back(Value::Map{{"ordinal", rank.ordinal ? Value(*rank.ordinal) : Value()},
                                  {"cpus", list_of(rank.cpus)},
                                  {"threads", rank.threads}});
  }
  return Value::Map{{"trial", trial.trial},
                    {"config", trial.config.entries()},
                    {"node", trial.node.empty() ? Value() : trial.node},
                    {"gpus", list_of(trial.gpus)},
                    {"gpu_share", trial.gpu_share},
                    {"ordinals", list_of(ordinals_of(trial))},
                    {"link", trial.link.empty() ? Value() : trial.link},
                    {"numa", list_of(trial.numa)},
                    {"cpus", list_of(cpus)},
                    {"ranks", ranks},
                    {"env", map_of(trial.env)},
                    {"command", list_of(trial.command)}};
}

std::string name_of(Finding::Level level) {
  return std::array{"ok", "warning", "problem"}.at(static_cast<std::size_t>(level));
}

}  // namespace

std::string format_topology(const Topology& node) {
  std::string text = node.simulated ? kSimulatedLabel : "";
  text += fmt::format(
      "{}, {}{}, {} of memory\n", count_of(std::ssize(node.gpus), "GPU"),
      node.cpu_capacity ? count_of(*node.cpu_capacity, "CPU") : "an unknown number of CPUs",
      node.cpus.empty() ? "" : " (" + format_cpu_list(node.cpus) + ")",
      node.memory_bytes ? format_bytes(*node.memory_bytes) : "an unknown amount");
  std::vector<TableRow> rows{{"gpu", "model", "memory", "in use", "mode", "numa", "cpus", "uuid"}};
  for (const Gpu& gpu : node.gpus) {
    rows.push_back(
        {gpu.name(), or_dash(gpu.model), gpu.memory_bytes ? format_bytes(*gpu.memory_bytes) : "-",
         gpu.usage.used_bytes == 0 ? "-" : format_bytes(gpu.usage.used_bytes),
         gpu.exclusive ? "exclusive" : "default", gpu.numa ? std::to_string(*gpu.numa) : "-",
         or_dash(format_cpu_list(gpu.cpus)), gpu.uuid});
  }
  if (!node.gpus.empty()) text += "\n" + format_table(std::move(rows));
  if (node.gpus.size() > 1) text += "\n" + format_links(node);
  for (const std::string& note : node.notes) text += "note: " + note + "\n";
  return printable(text);
}

std::string format_dry_run(const DryRun& plan) {
  std::vector<TableRow> rows{
      {"trial", "node", "gpus", "share", "ordinals", "link", "numa", "cpus of each rank"}};
  std::string environments;
  for (const PlannedTrial& trial : plan.placements) {
    std::vector<std::string> cpus;
    for (const PlannedRank& rank : trial.ranks)
      cpus.push_back(rank.cpus.empty() ? "any" : format_cpu_list(rank.cpus));
    rows.push_back({std::to_string(trial.trial), trial.node, or_dash(join(trial.gpus)),
                    trial.gpu_share < 1 ? fmt::format("{:g}", trial.gpu_share) : "",
                    or_dash(join(ordinals_of(trial))), or_dash(trial.link),
                    or_dash(join(trial.numa)), join(cpus, " | ")});
    std::string others;
    for (const auto& [name, value] : trial.env) {
      if (name != "CUDA_VISIBLE_DEVICES") others += fmt::format(" {}={}", name, value);
    }
    environments += fmt::format("trial {}: CUDA_VISIBLE_DEVICES={}\n {}\n", trial.trial,
                                trial.env.at("CUDA_VISIBLE_DEVICES"), others);
    std::vector<std::string> words;
    std::ranges::transform(trial.command, std::back_inserter(words), shell_word);
    if (!words.empty()) environments += fmt::format("  runs: {}\n", join(words, " "));
  }
  drop_if_blank(rows, "node");
  drop_if_blank(rows, "share");
  std::string text = plan.simulated ? kSimulatedLabel : "";
  if (!plan.placements.empty()) text += format_table(std::move(rows)) + "\n" + environments + "\n";
  text +=
      fmt::format("{} at once{}. Idle GPUs: {}.\n", count_of(std::ssize(plan.placements), "trial"),
                  plan.nodes.empty() ? "" : " on " + count_of(std::ssize(plan.nodes), "node"),
                  idle_gpus_in(plan));
  if (plan.nodes.empty()) {
    text += fmt::format("GPUs that are free now: {}.",
                        plan.free_gpus.empty() ? "none" : join(plan.free_gpus));
    if (plan.waiting_runs > 0)
      text += fmt::format(" The queue has {}, which 'corral top' shows.",
                          count_of(plan.waiting_runs, "run"));
    text += "\n";
  }
  if (!plan.waiting_for.empty())
    text += fmt::format("The next trial waits: it {}.\n", plan.waiting_for);
  for (const std::string& warning : plan.warnings) text += "warning: " + warning + "\n";
  return printable(text);
}

Value dry_run_json(const DryRun& plan) {
  Value::List placements;
  for (const PlannedTrial& trial : plan.placements) placements.push_back(placement_json(trial));
  Value::List nodes;
  for (const PlannedNode& node : plan.nodes)
    nodes.emplace_back(Value::Map{{"name", node.name}, {"idle_gpus", list_of(node.idle_gpus)}});
  return Value::Map{{"feasible", true},
                    {"simulated", plan.simulated},
                    {"concurrent", placements.size()},
                    {"idle_gpus", list_of(plan.idle_gpus)},
                    {"free_gpus", list_of(plan.free_gpus)},
                    {"waiting_runs", plan.waiting_runs},
                    {"nodes", nodes},
                    {"warnings", list_of(plan.warnings)},
                    {"waiting_for", plan.waiting_for.empty() ? Value() : plan.waiting_for},
                    {"placements", placements}};
}

Value infeasible_json(const std::string& reason) {
  return Value::Map{{"feasible", false},         {"reason", reason},
                    {"concurrent", 0},           {"idle_gpus", Value::List()},
                    {"warnings", Value::List()}, {"placements", Value::List()},
                    {"nodes", Value::List()}};
}

std::string format_findings(const std::vector<Finding>& findings) {
  std::vector<TableRow> rows;
  for (const Finding& finding : findings) {
    rows.push_back({name_of(finding.level), finding.check, finding.detail});
    if (!finding.remedy.empty()) rows.push_back({"", "", "remedy: " + finding.remedy});
  }
  return format_table(std::move(rows));
}

Value findings_json(const std::vector<Finding>& findings) {
  Value::List list;
  for (const Finding& finding : findings) {
    list.emplace_back(Value::Map{{"check", finding.check},
                                 {"level", name_of(finding.level)},
                                 {"detail", finding.detail},
                                 {"remedy", finding.remedy.empty() ? Value() : finding.remedy}});
  }
  return Value::Map{{"findings", list}};
}

}  // namespace corral::detail
