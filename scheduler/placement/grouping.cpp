#include "scheduler/placement/grouping.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "scheduler/placement/gpu_share.h"

namespace corral::detail {
namespace {

using Mask = std::uint64_t;  // Bit i stands for candidate i.
using Weight = std::int64_t;

constexpr std::size_t kMostForExactSearch = 16;

// Weights, from the least important criterion to the most. For up to 16 GPUs, one unit of a
// criterion outweighs any sum of the one before it.
constexpr Weight kSameNuma = Weight{1} << 12U;
constexpr Weight kLinkPoint = Weight{1} << 22U;
constexpr Weight kOneGroup = Weight{1} << 44U;

Mask bit(std::size_t index) { return Mask{1} << index; }
Mask lowest(Mask set) { return set & -set; }
std::size_t first_of(Mask set) { return std::countr_zero(set); }

/// The GPUs that a request may use, and how well each pair is connected.
class Candidates {
 public:
  Candidates(const Topology& node, GpuSet positions, const Resources& request)
      : node_(node),
        positions_(std::move(positions)),
        require_nvlink_(request.require_nvlink),
        weights_(size() * size()),
        partners_(size()),
        nvlinked_(size()) {
    for (std::size_t i = 0; i < size(); ++i) {
      for (std::size_t j = 0; j < size(); ++j) {
        if (i == j) continue;
        const Link link = node.links[positions_[i]][positions_[j]];
        const bool near = gpu(i).numa == gpu(j).numa && (gpu(i).numa || gpu(i).cpus == gpu(j).cpus);
        weights_[(i * size()) + j] =
            (link.score() * kLinkPoint) + (near ? kSameNuma : 0) + static_cast<Weight>(link.pci);
        if (request.mix_models || gpu(i).model == gpu(j).model) partners_[i] |= bit(j);
        if (link.nvlinks > 0) nvlinked_[i] |= bit(j);
      }
    }
  }

  std::size_t size() const { return positions_.size(); }
  Mask all() const { return size() == 64 ? ~Mask{0} : bit(size()) - 1; }
  const Gpu& gpu(std::size_t index) const { return node_.gpus[positions_[index]]; }
  Mask partners_of(std::size_t index) const { return partners_[index]; }

  Weight weight_between(std::size_t index, Mask others) const {
    Weight sum = 0;
    for (; others != 0; others ^= lowest(others))
      sum += weights_[(index * size()) + first_of(others)];
    return sum;
  }

  bool nvlink_joins(Mask group) const {
    Mask reached = lowest(group);
    for (Mask visited = 0; visited != reached;) {
      const Mask next = lowest(reached & ~visited);
      visited |= next;
      reached |= nvlinked_[first_of(next)] & group;
    }
    return reached == group;
  }

  bool links_suffice(Mask group) const { return !require_nvlink_ || nvlink_joins(group); }

  GpuSet positions_of(Mask group) const {
    GpuSet chosen;
    for (; group != 0; group ^= lowest(group)) chosen.push_back(positions_[first_of(group)]);
    return chosen;
  }

 private:
  const Topology& node_;
  GpuSet positions_;
  bool require_nvlink_;
  std::vector<Weight> weights_;
  std::vector<Mask> partners_;
  std::vector<Mask> nvlinked_;
};

/// Dynamic programming over subsets: a set's lowest GPU either joins a group or stays idle.
class BestSplit {
 public:
  BestSplit(const Candidates& candidates, int group_size)
      : candidates_(candidates),
        group_size_(group_size),
        group_weight_(candidates.all() + 1),
        split_weight_(candidates.all() + 1, kUnsolved),
        first_group_(candidates.all() + 1) {
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      weigh_groups(bit(i), kOneGroup, candidates.partners_of(i) & ~(bit(i + 1) - 1),
                   group_size - 1);
    }
  }

  /// The best group of the best split, or 0.
  Mask best_group() {
    const auto merit = [&](Mask group) {
      return std::pair(group_weight_[group],
                       group == 0 ? 0 : candidates_.gpu(first_of(group)).memory_bytes.value_or(0));
    };
    Mask best = 0;
    for (Mask rest = candidates_.all(); solve(rest) > 0;) {
      const Mask group = first_group_[rest];
      if (merit(group) > merit(best)) best = group;
      rest ^= group == 0 ? lowest(rest) : group;
    }
    return best;
  }

 private:
  static constexpr Weight kUnsolved = -1;

  /// Weighs every group that adds `missing` GPUs of `pool` to `group`. A group that the request
  /// rules out keeps the weight 0.
  void weigh_groups(Mask group, Weight weight, Mask pool, int missing) {
    if (missing == 0) {
      if (candidates_.links_suffice(group)) group_weight_[group] = weight;
      return;
    }
    for (int left = std::popcount(pool); left >= missing; --left) {
      const Mask next = lowest(pool);
      pool ^= next;
      weigh_groups(group | next, weight + candidates_.weight_between(first_of(next), group), pool,
                   missing - 1);
    }
  }

  Weight solve(Mask set) {
    return split_weight_[set] == kUnsolved ? solve_anew(set) : split_weight_[set];
  }

  Weight solve_anew(Mask set) {
    const int count = std::popcount(set);
    split_weight_[set] = 0;
    if (count < group_size_) return 0;
    const Mask rest = set ^ lowest(set);
    try_groups(set, lowest(set), rest, count - 1, group_size_ - 1);
    const bool none_idle = split_weight_[set] / kOneGroup * group_size_ == count;
    if (!none_idle) consider(set, 0, solve(rest));
    return split_weight_[set];
  }

  void try_groups(Mask set, Mask group, Mask pool, int pool_size, int missing) {
    for (; pool_size >= missing; --pool_size) {
      const Mask grown = group | lowest(pool);
      pool ^= lowest(pool);
      if (missing > 1) {
        try_groups(set, grown, pool, pool_size - 1, missing - 1);
      } else if (group_weight_[grown] > 0) {
        consider(set, grown, group_weight_[grown] + solve(set ^ grown));
      }
    }
  }

  void consider(Mask set, Mask group, Weight weight) {
    if (weight <= split_weight_[set]) return;
    split_weight_[set] = weight;
    first_group_[set] = static_cast<std::uint16_t>(group);
  }

  const Candidates& candidates_;
  int group_size_;
  std::vector<Weight> group_weight_;
  std::vector<Weight> split_weight_;
  std::vector<std::uint16_t> first_group_;
};

Mask best_single(const Candidates& candidates) {
  const auto merit = [&](std::size_t index) {
    return std::pair(candidates.gpu(index).memory_bytes.value_or(0),
                     -candidates.weight_between(index, candidates.all()));
  };
  std::size_t best = 0;
  for (std::size_t i = 1; i < candidates.size(); ++i) {
    if (merit(i) > merit(best)) best = i;
  }
  return bit(best);
}

Mask best_grown(const Candidates& candidates, int group_size) {
  std::pair<Weight, Mask> best{-1, 0};
  for (std::size_t seed = 0; seed < candidates.size(); ++seed) {
    if (std::popcount(candidates.partners_of(seed)) + 1 < group_size) continue;
    Mask group = bit(seed);
    Weight total = 0;
    while (std::popcount(group) < group_size) {
      std::pair<Weight, Mask> step{-1, 0};
      for (Mask pool = candidates.partners_of(seed) & ~group; pool != 0; pool ^= lowest(pool)) {
        const Weight gain = candidates.weight_between(first_of(pool), group);
        if (gain > step.first) step = {gain, lowest(pool)};
      }
      total += step.first;
      group |= step.second;
    }
    if (total > best.first && candidates.links_suffice(group)) best = {total, group};
  }
  return best.second;
}

}  // namespace

std::optional<GpuSet> choose_group(const Topology& node, const GpuSet& free,
                                   const Resources& request) {
  if (request.gpus == 0) return GpuSet();
  const bool is_one_of_several = rank_count(request) > request.gpus || shares_gpu(request);
  GpuSet usable = free;
  std::erase_if(usable, [&](std::size_t position) {
    const Gpu& gpu = node.gpus[position];
    return gpu.memory_bytes.value_or(request.gpu_memory_bytes) < request.gpu_memory_bytes ||
           (gpu.slice && request.gpus > 1) || (is_one_of_several && !admits_several(node, gpu)) ||
           memory_fraction(request.gpu_share, gpu, rank_count(request)) <= 0;
  });
  if (std::ssize(usable) < request.gpus) return std::nullopt;
  if (usable.size() > kMaxGpus) usable.resize(kMaxGpus);

  const Candidates candidates(node, std::move(usable), request);
  Mask group = 0;
  if (request.gpus == 1) {
    group = best_single(candidates);
  } else if (candidates.size() <= kMostForExactSearch) {
    group = BestSplit(candidates, request.gpus).best_group();
  } else {
    group = best_grown(candidates, request.gpus);
  }
  return group == 0 ? std::nullopt : std::optional(candidates.positions_of(group));
}

bool joined_by_nvlink(const Topology& node, const GpuSet& group) {
  const Candidates candidates(node, group, {});
  return candidates.nvlink_joins(candidates.all());
}

}  // namespace corral::detail
