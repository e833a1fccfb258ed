#include "scheduler/topology/node_choice.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "scheduler/topology/probe.h"
#include "scheduler/topology/topology_file.h"

namespace corral::detail {
namespace {

/// The positions of the GPUs that one entry of --devices names. A GPU's number names its slices.
std::vector<std::size_t> named_by(std::string_view entry, const Topology& node) {
  const std::string typed = lower_case(entry);
  const bool is_uuid = typed.starts_with("gpu-") || typed.starts_with("mig-");
  const std::vector<int> numbers = parse_cpu_list(entry).value_or(std::vector<int>());
  std::vector<std::size_t> named;
  for (std::size_t i = 0; i < node.gpus.size(); ++i) {
    const Gpu& gpu = node.gpus[i];
    const bool matches = is_uuid
                             ? lower_case(gpu.uuid).starts_with(typed)
                             : gpu.name() == entry || std::ranges::count(numbers, gpu.number) > 0;
    if (matches) named.push_back(i);
  }
  const auto exists = [&](int number) {
    return std::ranges::count(node.gpus, number, &Gpu::number) > 0;
  };
  if (named.empty() || !std::ranges::all_of(numbers, exists)) {
    throw InvalidInput(fmt::format("--devices: '{}' is not a usable GPU; {}", entry,
                                   node.gpus.empty() ? "there is none: " + join(node.notes, "; ")
                                                     : "choose from " + names_of(node.gpus)));
  }
  if (is_uuid && named.size() > 1) {
    std::vector<std::string> matches;
    for (const std::size_t i : named)
      matches.push_back(fmt::format("{} (GPU {})", node.gpus[i].uuid, node.gpus[i].name()));
    throw InvalidInput(
        fmt::format("--devices: {} UUIDs begin with '{}'; give more of it, to choose from {}",
                    named.size(), entry, join(matches)));
  }
  return named;
}

/// A smaller card that drives a screen, or a tiny one, is not there for training.
void leave_out_display_cards(Topology& node) {
  std::uint64_t largest_bytes = 0;
  for (const Gpu& gpu : node.gpus)
    largest_bytes = std::max(largest_bytes, gpu.memory_bytes.value_or(0));
  std::vector<bool> kept;
  for (const Gpu& gpu : node.gpus) {
    kept.push_back(gpu.slice || gpu.memory_bytes.value_or(largest_bytes) * (gpu.display ? 2 : 10) >=
                                    largest_bytes);
    if (kept.back()) continue;
    node.notes.push_back(
        fmt::format("GPU {} ({}) is left out as a display card; name it in --devices to use it",
                    gpu.name(), gpu.model));
  }
  node.keep(kept);
}

Topology described_node(const NodeChoice& choice) {
  if (choice.simulate && !choice.topology.empty()) {
    throw InvalidInput("--simulate and --topology each choose the node; give one of them");
  }
  if (choice.simulate) return simulated_node(*choice.simulate);
  return choice.topology.empty() ? probe_topology() : read_topology_file(choice.topology);
}

}  // namespace

Topology load_topology(const NodeChoice& choice) {
  Topology node = load_whole_node(choice);
  return choice.devices ? with_devices(std::move(node), *choice.devices) : node;
}

Topology load_whole_node(const NodeChoice& choice) {
  Topology node = described_node(choice);
  if (!choice.devices) leave_out_display_cards(node);
  return node;
}

Topology with_devices(Topology node, std::string_view list) {
  std::vector<bool> kept(node.gpus.size());
  for (const std::string_view entry : split(list, ',')) {
    for (const std::size_t position : named_by(trim(entry), node)) {
      if (kept[position]) {
        throw InvalidInput(
            fmt::format("--devices: '{}' names GPU {} a second time; list each GPU once",
                        trim(entry), node.gpus[position].name()));
      }
      kept[position] = true;
    }
  }
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (!kept[i]) node.hidden_gpus.push_back(node.gpus[i]);
  }
  node.keep(kept);
  return node;
}

}  // namespace corral::detail
