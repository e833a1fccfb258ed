#include "scheduler/placement/reservation.h"

#include <algorithm>
#include <numeric>

namespace corral::detail {
namespace {

/// Hides the GPUs that are among `gpus`, or else all the others.
Topology hiding(Topology node, const std::vector<Gpu>& gpus, bool hide_these) {
  std::vector<bool> kept;
  for (const Gpu& gpu : node.gpus) {
    kept.push_back((std::ranges::count(gpus, gpu.uuid, &Gpu::uuid) > 0) != hide_these);
    if (!kept.back()) node.hidden_gpus.push_back(gpu);
  }
  node.keep(kept);
  return node;
}

}  // namespace

Resources with_helpers(Resources own, const HelperResources& helpers) {
  if (helpers.gpus > 0) own.ranks = rank_count(own);
  own.gpus += helpers.gpus;
  if (helpers.cpus > 0) own.cpus = own.cpus.value_or(0) + helpers.cpus;
  own.memory_bytes += helpers.memory_bytes;
  return own;
}

Division divide(const Topology& node, const Placement& lease, const Resources& total,
                const HelperResources& helpers, const Environment& inherited) {
  const Topology leased = hiding(node, lease.gpus, /*hide_these=*/false);
  Division division{.own = lease};
  if (helpers != HelperResources()) {
    Resources own = total;
    own.gpus -= helpers.gpus;
    own.cpus = total.cpus.value_or(0) - helpers.cpus;
    own.require_nvlink = false;  // The whole lease has met that, which not every part need.
    NodeCapacity capacity(leased, 0);
    GpuSet first(own.gpus);
    std::iota(first.begin(), first.end(), 0);
    division.own =
        capacity.grant(own, capacity.offer(own, {}).value_or(first), inherited).placement();
  }
  division.for_helpers = hiding(leased, division.own.gpus, /*hide_these=*/true);
  division.for_helpers.cpu_capacity = helpers.cpus;
  division.for_helpers.memory_bytes = helpers.memory_bytes;
  return division;
}

}  // namespace corral::detail
