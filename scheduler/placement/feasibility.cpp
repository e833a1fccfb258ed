#include "scheduler/placement/feasibility.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "scheduler/placement/gpu_share.h"

namespace corral::detail {
namespace {

std::string notes_of(const Topology& node) {
  return node.notes.empty() ? "" : "\n  " + join(node.notes, "\n  ");
}

std::string too_few_gpus(const Topology& node, const GpuSet& usable, int wanted) {
  const std::string which = node.name.empty()
                                ? std::string(node.simulated ? "the simulated node" : "this node")
                                : (node.simulated ? "simulated node " : "node ") + node.name;
  std::string text =
      fmt::format("needs {}, and {} has {}", count_of(wanted, "GPU"), which, usable.size());
  text += notes_of(node);
  if (!usable.empty()) return text + fmt::format("\n  Ask for {} or fewer.", usable.size());
  if (!node.name.empty() && !node.gpu_advice.empty()) text += "\n  " + node.gpu_advice;
  return text +
         "\n  To try it without GPUs, add --simulate 8, or in Python simulate=8: corral then plays "
         "an 8-GPU node and trains on the CPU.";
}

std::string why_no_share(const Topology& node, const GpuSet& usable, const Resources& request) {
  std::uint64_t largest_bytes = 0;
  for (const std::size_t i : usable) {
    if (admits_several(node, node.gpus[i]))
      largest_bytes = std::max(largest_bytes, node.gpus[i].memory_bytes.value_or(1));
  }
  if (largest_bytes == 0) {
    return fmt::format(
        "needs {:g} of a GPU, and in exclusive mode a GPU admits one process; ask for a whole one, "
        "or start MPS ('nvidia-cuda-mps-control -d')",
        request.gpu_share);
  }
  return fmt::format(
      "needs {:g} of a GPU, which is {} of its {}, and CUDA's context alone takes about {} in each "
      "process; ask for a larger share",
      request.gpu_share,
      format_bytes(
          static_cast<std::uint64_t>(request.gpu_share * static_cast<double>(largest_bytes))),
      format_bytes(largest_bytes), format_bytes(kContextBytes));
}

/// Adds the request's conditions one at a time, and blames the first that leaves no group.
std::optional<std::string> unmet_condition(const Topology& node, const GpuSet& usable,
                                           const Resources& request) {
  if (choose_group(node, usable, request)) return std::nullopt;
  const std::string gpus = count_of(request.gpus, "GPU");
  Resources relaxed{.gpus = request.gpus, .mix_models = true};
  if (!choose_group(node, usable, relaxed)) {
    const auto whole =
        std::ranges::count_if(usable, [&](std::size_t i) { return !node.gpus[i].slice; });
    return fmt::format(
        "needs {} in one group, and the node has {} beside its MIG slices, which cannot "
        "form a group; ask for 1 GPU, or turn MIG off",
        gpus, count_of(whole, "whole GPU"));
  }
  relaxed.ranks = request.ranks;
  if (!choose_group(node, usable, relaxed)) {
    return fmt::format(
        "needs {} to share {}, and in exclusive mode a GPU admits one process; lower ranks, or "
        "start MPS ('nvidia-cuda-mps-control -d')",
        count_of(rank_count(request), "rank"), gpus);
  }
  relaxed.gpu_share = request.gpu_share;
  if (!choose_group(node, usable, relaxed)) return why_no_share(node, usable, request);
  relaxed.gpu_memory_bytes = request.gpu_memory_bytes;
  if (!choose_group(node, usable, relaxed)) {
    std::vector<std::uint64_t> sizes;
    for (const std::size_t i : usable) sizes.push_back(node.gpus[i].memory_bytes.value_or(0));
    std::ranges::sort(sizes, std::greater());
    return fmt::format("needs {} with {} of memory each, and the node offers {}; lower gpu_memory",
                       gpus, format_bytes(request.gpu_memory_bytes),
                       format_bytes(sizes[request.gpus - 1]));
  }
  relaxed.mix_models = request.mix_models;
  if (!choose_group(node, usable, relaxed)) {
    return fmt::format(
        "needs {} of one model, and the node has fewer of each; ask for fewer, or set mix_models: "
        "true",
        gpus);
  }
  return fmt::format(
      "needs {} joined by NVLink, and the node has no such group; ask for fewer, or "
      "drop require: nvlink ('corral topology' shows the links)",
      gpus);
}

}  // namespace

void validate(const Resources& request) {
  if (request.gpus < 0)
    throw InvalidInput(fmt::format("gpus is {}; give a count, or 0 for none", request.gpus));
  if (std::isnan(request.gpu_share) || request.gpu_share < kLeastGpuShare ||
      request.gpu_share > 1) {
    throw InvalidInput(fmt::format("the share of a GPU is {:g}; choose from {:g} to 1",
                                   request.gpu_share, kLeastGpuShare));
  }
  if (shares_gpu(request) && request.gpus != 1) {
    throw InvalidInput(fmt::format(
        "gpu_share is a part of one GPU, and gpus is {}; set gpus to 1, or ask for whole GPUs",
        request.gpus));
  }
  if (request.cpus.value_or(0) < 0)
    throw InvalidInput("cpus is negative; give a count, or leave it out");
  if (request.ranks && (*request.ranks < 1 || *request.ranks > kMaxRanks)) {
    throw InvalidInput(fmt::format("ranks is {}; choose from 1 to {}", *request.ranks, kMaxRanks));
  }
}

std::optional<std::string> why_never(const Topology& node, const GpuSet& usable,
                                     const Resources& request) {
  if (std::ssize(usable) < request.gpus) return too_few_gpus(node, usable, request.gpus);
  if (request.cpus && node.cpu_capacity && *request.cpus > *node.cpu_capacity) {
    return fmt::format("needs {}, and the node lets corral use {}; lower cpus",
                       count_of(*request.cpus, "CPU"), *node.cpu_capacity);
  }
  if (node.memory_bytes && request.memory_bytes > *node.memory_bytes) {
    return fmt::format("needs {} of memory, and the node lets corral use {}; lower memory",
                       format_bytes(request.memory_bytes), format_bytes(*node.memory_bytes));
  }
  const std::optional<std::string> reason = unmet_condition(node, usable, request);
  return reason ? std::optional(*reason + notes_of(node)) : std::nullopt;
}

}  // namespace corral::detail
