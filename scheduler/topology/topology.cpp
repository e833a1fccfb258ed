#include "scheduler/topology/topology.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr std::array<std::string_view, 6> kPciNames{"?", "SYS", "NODE", "PHB", "PXB", "PIX"};

template <class T>
void keep_marked(std::vector<T>& items, const std::vector<bool>& kept) {
  std::vector<T> remaining;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (kept[i]) remaining.push_back(std::move(items[i]));
  }
  items = std::move(remaining);
}

std::vector<int> cpu_range(int first, int count) {
  std::vector<int> cpus(count);
  std::iota(cpus.begin(), cpus.end(), first);
  return cpus;
}

}  // namespace

std::optional<Link> Link::parse(std::string_view name) {
  constexpr int kMostNvlinks = 99;
  if (name.starts_with("NV")) {
    const int count = parse_number<int>(name.substr(2)).value_or(0);
    if (count < 1 || count > kMostNvlinks) return std::nullopt;
    return Link{.nvlinks = count};
  }
  if (name == "SOC") name = "SYS";  // Its name in older drivers.
  const auto* found = std::ranges::find(kPciNames, name);
  if (found == kPciNames.end()) return std::nullopt;
  return Link{.pci = static_cast<PciPath>(found - kPciNames.begin())};
}

std::string Link::name() const {
  if (nvlinks > 0) return fmt::format("NV{}", nvlinks);
  return std::string(kPciNames.at(static_cast<std::size_t>(pci)));
}

std::string Gpu::name() const {
  return slice ? fmt::format("{}:{}", number, *slice) : std::to_string(number);
}

std::vector<Gpu> Topology::all_gpus() const {
  std::vector<Gpu> all = gpus;
  all.insert(all.end(), hidden_gpus.begin(), hidden_gpus.end());
  return all;
}

void Topology::keep(const std::vector<bool>& kept) {
  keep_marked(gpus, kept);
  keep_marked(links, kept);
  for (std::vector<Link>& row : links) keep_marked(row, kept);
}

std::size_t count_gpus(const Nodes& nodes) {
  std::size_t count = 0;
  for (const Topology& node : nodes) count += node.gpus.size();
  return count;
}

Topology simulated_node(int gpus) {
  constexpr int kCpusPerGpu = 8;
  constexpr std::uint64_t kGiB = std::uint64_t{1} << 30U;
  if (gpus < 1 || gpus > kMaxGpus) {
    throw InvalidInput(fmt::format("cannot simulate {} GPUs; choose from 1 to {}", gpus, kMaxGpus));
  }
  Topology node{.simulated = true,
                .cpus = cpu_range(0, gpus * kCpusPerGpu),
                .cpu_capacity = gpus * kCpusPerGpu,
                .memory_bytes = 128 * kGiB * gpus};
  const int on_first = gpus < 4 ? gpus : gpus / 2;
  for (int number = 0; number < gpus; ++number) {
    const bool first = number < on_first;
    node.gpus.push_back(
        {.number = number,
         .uuid = simulated_uuid(number),
         .model = "simulated",
         .memory_bytes = 80 * kGiB,
         .numa = first ? 0 : 1,
         .cpus = first ? cpu_range(0, on_first * kCpusPerGpu)
                       : cpu_range(on_first * kCpusPerGpu, (gpus - on_first) * kCpusPerGpu)});
    node.links.emplace_back(gpus, Link{.nvlinks = 12})[number] = {};
  }
  return node;
}

std::string simulated_uuid(int number) {
  return fmt::format("GPU-00000000-0000-0000-0000-{:012}", number);
}

std::vector<int> numbers_of(const std::vector<Gpu>& gpus) {
  std::vector<int> numbers(gpus.size());
  std::ranges::transform(gpus, numbers.begin(), &Gpu::number);
  return numbers;
}

std::string names_of(const std::vector<Gpu>& gpus) {
  std::vector<std::string> names(gpus.size());
  std::ranges::transform(gpus, names.begin(), &Gpu::name);
  return join(names, ",");
}

std::vector<std::string> uuids_of(const std::vector<Gpu>& gpus) {
  std::vector<std::string> uuids;
  for (const Gpu& gpu : gpus) uuids.push_back(gpu.uuid);
  return uuids;
}

std::string each_of(const std::vector<Gpu>& gpus) {
  return (gpus.size() == 1 ? "GPU " : "each of GPUs ") + names_of(gpus);
}

std::optional<std::vector<int>> parse_cpu_list(std::string_view text) {
  std::set<int> cpus;
  for (const std::string_view range : split(text, ',')) {
    const std::vector<std::string_view> ends = split(range, '-');
    const int first = parse_number<int>(ends.front()).value_or(-1);
    const int last = parse_number<int>(ends.back()).value_or(-1);
    if (ends.size() > 2 || first < 0 || last < first || last > kMaxCpuNumber) return std::nullopt;
    for (int cpu = first; cpu <= last; ++cpu) cpus.insert(cpu);
  }
  return std::vector<int>(cpus.begin(), cpus.end());
}

std::string format_cpu_list(std::vector<int> cpus) {
  std::ranges::sort(cpus);
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] <= cpus[last] + 1) ++last;
    ranges.push_back(cpus[first] == cpus[last] ? std::to_string(cpus[first])
                                               : fmt::format("{}-{}", cpus[first], cpus[last]));
  }
  return join(ranges, ",");
}

}  // namespace corral::detail
