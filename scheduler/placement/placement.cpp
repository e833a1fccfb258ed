#include "scheduler/placement/placement.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "scheduler/placement/gpu_share.h"

namespace corral::detail {
namespace {

std::optional<int> users_thread_count(const Environment& inherited) {
  const auto found = inherited.find("OMP_NUM_THREADS");
  if (found == inherited.end()) return std::nullopt;
  const int threads = parse_number<int>(split(found->second, ',')[0]).value_or(0);
  return threads > 0 ? std::optional(threads) : std::nullopt;
}

/// A rank has the CPUs of the GPUs that it drives, split among the ranks on each.
CpuList cpus_of_rank(std::size_t rank, std::size_t ranks, const std::vector<CpuList>& cpus) {
  if (ranks >= cpus.size()) {
    const std::size_t gpu = rank % cpus.size();
    return slice_of(cpus[gpu], rank / cpus.size(), (ranks - gpu + cpus.size() - 1) / cpus.size());
  }
  CpuList gathered;
  for (std::size_t gpu = rank; gpu < cpus.size(); gpu += ranks) {
    for (const int cpu : cpus[gpu]) {
      if (std::ranges::count(gathered, cpu) == 0) gathered.push_back(cpu);
    }
  }
  return gathered;
}

RankPlacement place_rank(int rank, const Topology& node, const Resources& request,
                         const std::vector<CpuList>& cpus) {
  const int ranks = rank_count(request);
  RankPlacement placed{.threads = request.cpus.value_or(0) / ranks};
  if (!cpus.empty()) {
    placed.ordinal = rank % request.gpus;
    placed.cpus = cpus_of_rank(rank, ranks, cpus);
    // With fewer CPUs than GPUs, some have none of their own.
    if (placed.cpus.empty()) placed.cpus = cpus[0];
    if (request.cpus.value_or(0) == 0 && !node.cpus.empty()) {
      // Under a cgroup quota, the rank gets only a fraction of its CPUs' time.
      const int listed = static_cast<int>(node.cpus.size());
      placed.threads = static_cast<int>(placed.cpus.size()) *
                       std::min(listed, node.cpu_capacity.value_or(listed)) / listed;
      // Those who share a GPU are bound to the same CPUs, so each uses its part of them.
      placed.threads = static_cast<int>(placed.threads * request.gpu_share);
    }
  }
  placed.threads = std::max(placed.threads, 1);
  if (!request.bind) placed.cpus.clear();
  return placed;
}

Link weakest_link(const Topology& node, const GpuSet& gpus) {
  Link weakest = node.links[gpus[0]][gpus[1]];
  for (const std::size_t from : gpus) {
    for (const std::size_t to : gpus) {
      if (from != to && node.links[from][to].score() < weakest.score())
        weakest = node.links[from][to];
    }
  }
  return weakest;
}

bool has_nvlink(const Topology& node) {
  return std::ranges::any_of(node.links, [](const std::vector<Link>& row) {
    return std::ranges::any_of(row, [](Link link) { return link.nvlinks > 0; });
  });
}

void describe_links(const Topology& node, const GpuSet& gpus, Placement& placement) {
  if (gpus.size() < 2) return;
  placement.link = weakest_link(node, gpus).name();
  if (!has_slow_link(node, gpus)) return;
  placement.warnings.push_back(
      fmt::format("GPUs {} have a slow link ({}), which slows every gradient exchange; {}",
                  names_of(placement.gpus), placement.link,
                  has_nvlink(node) ? "require: nvlink takes only faster groups"
                                   : "a smaller group can stay on one socket"));
}

/// A MIG slice has no number in CUDA, so it is always named by its UUID.
Environment visibility_of(const std::vector<Gpu>& gpus, bool numeric) {
  std::vector<std::string> entries;
  for (const Gpu& gpu : gpus) {
    entries.push_back(numeric && !gpu.slice ? std::to_string(gpu.cuda_index.value_or(gpu.number))
                                            : gpu.uuid);
  }
  Environment variables{{"CUDA_VISIBLE_DEVICES", join(entries, ",")}};
  if (numeric) variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  return variables;
}

}  // namespace

std::vector<int> Placement::ordinals() const {
  std::vector<int> all;
  for (const RankPlacement& rank : ranks) {
    if (rank.ordinal) all.push_back(*rank.ordinal);
  }
  return all;
}

std::vector<GpuId> Placement::gpu_ids() const {
  std::vector<GpuId> ids;
  for (const Gpu& gpu : gpus) ids.push_back({node, gpu.uuid});
  return ids;
}

bool has_slow_link(const Topology& node, const GpuSet& gpus) {
  if (gpus.size() < 2 || joined_by_nvlink(node, gpus)) return false;
  return has_nvlink(node) || weakest_link(node, gpus).pci == PciPath::sys;
}

Placement lay_out(const Topology& node, const Resources& request, const GpuSet& gpus,
                  const std::vector<CpuList>& cpus, const Environment& inherited) {
  Placement placement{
      .node = node.name, .simulated = node.simulated, .gpu_share = request.gpu_share};
  for (const std::size_t position : gpus) placement.gpus.push_back(node.gpus[position]);
  describe_links(node, gpus, placement);

  int fewest_threads = kMaxCpuNumber;
  for (int rank = 0; rank < rank_count(request); ++rank) {
    const RankPlacement& placed =
        placement.ranks.emplace_back(place_rank(rank, node, request, cpus));
    fewest_threads = std::min(fewest_threads, placed.threads);
  }
  // All ranks get the same thread count: they step together, so the slowest sets the pace.
  for (RankPlacement& rank : placement.ranks)
    rank.threads = users_thread_count(inherited).value_or(request.bind ? fewest_threads : 0);
  if (request.bind) placement.environment = thread_variables(fewest_threads, inherited);

  placement.environment.merge(visibility_of(placement.gpus, request.numeric_devices));
  placement.environment["CORRAL_GPUS"] = names_of(placement.gpus);
  if (!gpus.empty()) {
    // A group never leaves its node, so NCCL need listen nowhere else.
    for (const auto& [name, value] :
         Environment{{"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_RAS_ENABLE", "0"}}) {
      if (!inherited.contains(name)) placement.environment[name] = value;
    }
  }
  if (shares_gpu(request)) {
    placement.environment.merge(memory_cap_variables(
        memory_fraction(request.gpu_share, placement.gpus[0], rank_count(request)), inherited));
  }
  if (request.gpus > 0 && rank_count(request) > request.gpus) {
    placement.warnings.push_back(fmt::format(
        "{} ranks share {}, which suits Hogwild; NCCL refuses it, so data-parallel training needs "
        "a GPU for each rank",
        rank_count(request), count_of(request.gpus, "GPU")));
  }
  return placement;
}

void fit_to_machine(Placement& placement, const Topology& node, int real_cpus,
                    const Resources& request, const Environment& inherited) {
  const int share = std::max(1, real_cpus / std::max(1, static_cast<int>(node.gpus.size())));
  const int threads = std::min(share, std::max(1, placement.ranks[0].threads));
  const Environment variables = thread_variables(threads, inherited);
  for (RankPlacement& rank : placement.ranks) {
    rank.cpus.clear();
    if (!variables.empty()) rank.threads = threads;
  }
  for (const auto& [name, value] : variables) placement.environment[name] = value;

  // The numbers, or the UUIDs in a topology file, may be those of this machine's real GPUs, which
  // are not leased.
  std::vector<std::string> made_up;
  for (const Gpu& gpu : placement.gpus) made_up.push_back(simulated_uuid(gpu.number));
  placement.environment["CUDA_VISIBLE_DEVICES"] = request.numeric_devices ? "" : join(made_up, ",");
}

std::string device_of(const Placement& placement, int rank) {
  const std::optional<int> ordinal = placement.ranks.at(rank).ordinal;
  return ordinal && !placement.simulated ? fmt::format("cuda:{}", *ordinal) : "cpu";
}

void validate_variable(const std::string& name, const std::string& value) {
  if (name.empty() || name.find('=') != std::string::npos ||
      (name + value).find('\0') != std::string::npos)
    throw InvalidInput(
        fmt::format("'{}' cannot be an environment variable; write NAME: value", name));
  if (name == "CUDA_VISIBLE_DEVICES")
    throw InvalidInput(
        "corral sets CUDA_VISIBLE_DEVICES to the GPUs that it gives out; choose among them with "
        "--devices");
}

Environment thread_variables(int threads, const Environment& inherited) {
  Environment variables;
  if (users_thread_count(inherited)) return variables;
  for (const char* name : {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}) {
    if (!inherited.contains(name)) variables[name] = std::to_string(threads);
  }
  return variables;
}

}  // namespace corral::detail
