#include "app/view/top_view.h"

#include <algorithm>

#include <fmt/core.h>

#include "app/view/board_view.h"
#include "app/view/table.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "scheduler/sharing/even_split.h"

namespace corral::detail {
namespace {

struct Holder {
  const RunClaim* run = nullptr;
  const HeldGpu* gpu = nullptr;
  bool is_unknown =
      false;  ///< The GPU is locked by a run that has no claim, such as an older corral.

  bool exists() const { return run != nullptr || is_unknown; }
};

struct Waiter {
  const RunClaim* run = nullptr;
  int share = 0;
};

Holder holder_of(const Gpu& gpu, const NodeUse& use) {
  for (const RunClaim& run : use.runs) {
    const auto held = std::ranges::find(run.held, gpu.uuid, &HeldGpu::uuid);
    if (held != run.held.end()) return {&run, &*held};
  }
  return {.is_unknown = std::ranges::count(use.locked, gpu.uuid) > 0};
}

/// NVML's processes cannot be told apart, so those on a GPU that a run holds count as that run's.
int other_programs_on(const Gpu& gpu, const Holder& holder) {
  return holder.exists() ? 0 : gpu.usage.compute_processes;
}

/// Those that are due GPUs, in their order, and then the rest by how long they have waited.
std::vector<Waiter> queue_of(const NodeUse& use) {
  const EvenSplit split = split_evenly(use.runs, wall_time());
  std::multimap<std::tuple<std::ptrdiff_t, bool, double>, Waiter> ordered;
  for (std::size_t i = 0; i < use.runs.size(); ++i) {
    const RunClaim& run = use.runs[i];
    const auto place =
        std::ranges::find(split.queue, i, &EvenSplit::Due::run) - split.queue.begin();
    if (run.waits())
      ordered.emplace(std::tuple(place, !run.held.empty(), run.since),
                      Waiter{&run, split.shares[i]});
  }
  std::vector<Waiter> queue;
  for (const auto& entry : ordered) queue.push_back(entry.second);
  return queue;
}

std::string time_since(double time) {
  return on_the_clock(Seconds(std::max(wall_time() - time, 0.0)));
}

TableRow row_of(const Gpu& gpu, const NodeUse& use) {
  const GpuUsage& usage = gpu.usage;
  TableRow row{gpu.name(),
               fmt::format("{} of {}", format_bytes(usage.used_bytes),
                           gpu.memory_bytes ? format_bytes(*gpu.memory_bytes) : "?"),
               usage.busy_percent ? fmt::format("{}%", *usage.busy_percent) : "-"};
  const Holder holder = holder_of(gpu, use);
  if (const RunClaim* run = holder.run) {
    row.insert(row.end(), {run->user, run->name, std::to_string(run->pid),
                           holder.gpu->trials.empty() ? "-" : join(holder.gpu->trials),
                           time_since(holder.gpu->since), run->keeps ? "keeps its GPUs" : ""});
    return row;
  }
  std::string note = use.busy.contains(gpu.uuid) ? "in use by other programs" : "free";
  if (const int others = other_programs_on(gpu, holder))
    note = fmt::format("{}, with {}", use.busy.contains(gpu.uuid) ? "busy" : "free",
                       count_of(others, "other program"));
  if (holder.is_unknown) note = "held by a corral run that is not in the queue";
  row.insert(row.end(), {"-", "-", "-", "-", "-", note});
  return row;
}

Value::Map run_json(const RunClaim& run) {
  return {{"user", run.user}, {"pid", run.pid}, {"name", run.name}};
}

Value holder_json(const Holder& holder) {
  if (holder.is_unknown) return Value::Map{{"user", Value()}, {"pid", Value()}, {"name", Value()}};
  if (holder.run == nullptr) return {};
  Value::Map fields = run_json(*holder.run);
  fields.insert({{"trials", list_of(holder.gpu->trials)},
                 {"since", holder.gpu->since},
                 {"keeps", holder.run->keeps}});
  return fields;
}

}  // namespace

std::string format_top(const Topology& node, const NodeUse& use) {
  std::vector<TableRow> gpus{
      {"gpu", "memory", "use", "user", "run", "pid", "trials", "held for", ""}};
  for (const Gpu& gpu : node.gpus) gpus.push_back(row_of(gpu, use));
  std::string text = node.simulated ? "Simulated node\n" : "";
  text += format_table(std::move(gpus));
  if (node.gpus.empty()) text += "This node has no GPU that corral can use.\n";

  std::vector<TableRow> queue{
      {"queue", "user", "run", "pid", "needs", "holds", "share", "waiting for"}};
  for (const auto& [run, share] : queue_of(use)) {
    queue.push_back({std::to_string(queue.size()), run->user, run->name, std::to_string(run->pid),
                     count_of(run->group_size, "GPU"), std::to_string(run->held_count()),
                     std::to_string(share), run->held.empty() ? time_since(run->since) : "-"});
  }
  if (queue.size() == 1) return printable(text + "\nNo run is waiting.\n");
  return printable(text + "\n" + format_table(std::move(queue)));
}

Value top_json(const Topology& node, const NodeUse& use) {
  const auto or_null = [](const auto& known) { return known ? Value(*known) : Value(); };
  Value::List gpus;
  for (const Gpu& gpu : node.gpus) {
    const Holder holder = holder_of(gpu, use);
    gpus.emplace_back(Value::Map{{"gpu", gpu.number},
                                 {"uuid", gpu.uuid},
                                 {"memory_bytes", or_null(gpu.memory_bytes)},
                                 {"used_bytes", gpu.usage.used_bytes},
                                 {"busy_percent", or_null(gpu.usage.busy_percent)},
                                 {"other_programs", other_programs_on(gpu, holder)},
                                 {"free", !use.busy.contains(gpu.uuid)},
                                 {"holder", holder_json(holder)}});
  }
  Value::List waiting;
  for (const auto& [run, share] : queue_of(use)) {
    Value::Map fields = run_json(*run);
    fields.insert({{"gpus", run->group_size},
                   {"holds", run->held_count()},
                   {"share", share},
                   {"since", run->held.empty() ? Value(run->since) : Value()}});
    waiting.emplace_back(std::move(fields));
  }
  return Value::Map{{"simulated", node.simulated}, {"gpus", gpus}, {"waiting", waiting}};
}

}  // namespace corral::detail
