#include "corral/scheduler/gpu_suspects.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace corral::detail {
namespace {

constexpr std::ptrdiff_t kTrialsToConvict = 2;

/// Keeps a study in which everything fails from slowing down.
constexpr std::size_t kMostCases = 256;

bool includes(const GpuSuspects::Gpus& gpus, const GpuId& gpu) {
  return std::ranges::count(gpus, gpu) > 0;
}

bool overlap(const GpuSuspects::Gpus& first, const GpuSuspects::Gpus& second) {
  return std::ranges::find_first_of(first, second) != first.end();
}

}  // namespace

std::vector<int> GpuSuspects::failed(int trial, const Gpus& gpus, std::int64_t iterations,
                                     bool hints_at_gpu) {
  if (cross_checked_.contains(trial)) {
    const auto own = cases_.find(trial);
    if (own != cases_.end() && !own->second.passed_elsewhere && !overlap(own->second.gpus, gpus)) {
      cases_.erase(own);
      ++row_needed_;
    }
    return {};
  }
  if (gpus.empty()) return {};
  cases_[trial] = {gpus, iterations};
  if (cases_.size() > kMostCases) cases_.erase(cases_.begin());
  // If trials fail on nearly every GPU, it is not the GPUs, and there is nowhere to check.
  if (total_ - std::ssize(gpus_with_cases()) < std::ssize(gpus)) return {};

  Gpus suspected;
  for (const GpuId& gpu : gpus) {
    const auto is_on_it = [&](const auto& entry) { return includes(entry.second.gpus, gpu); };
    if (std::cmp_greater_equal(std::ranges::count_if(cases_, is_on_it), row_needed_))
      suspected.push_back(gpu);
  }
  std::vector<int> to_check;
  for (auto& [id, each] : cases_) {
    if (!overlap(each.gpus, suspected) && !(id == trial && hints_at_gpu)) continue;
    each.is_evidence = true;
    if (!each.passed_elsewhere && cross_checked_.insert(id).second) to_check.push_back(id);
  }
  return to_check;
}

void GpuSuspects::advanced(int trial, const Gpus& gpus, std::int64_t iterations) {
  const auto own = cases_.find(trial);
  if (own == cases_.end() || iterations <= own->second.iterations) return;
  if (overlap(own->second.gpus, gpus)) {
    clear(gpus);
  } else {
    own->second.passed_elsewhere = true;
  }
}

void GpuSuspects::ended_well(int trial, const Gpus& gpus, bool completed) {
  if (completed) advanced(trial, gpus, std::numeric_limits<std::int64_t>::max());
  clear(gpus);
}

GpuSuspects::Gpus GpuSuspects::avoided_by(int trial) const {
  const auto own = cases_.find(trial);
  if (!cross_checked_.contains(trial) || own == cases_.end() || own->second.passed_elsewhere)
    return {};
  const std::set<GpuId> doubted = gpus_with_cases();
  return {doubted.begin(), doubted.end()};
}

GpuSuspects::Gpus GpuSuspects::take_faulty() {
  std::map<GpuId, std::ptrdiff_t> witnesses;
  Gpus found;
  for (const auto& [trial, each] : cases_) {
    if (!each.is_evidence || !each.passed_elsewhere) continue;
    for (const GpuId& gpu : each.gpus) {
      if (++witnesses[gpu] == kTrialsToConvict && faulty_.insert(gpu).second) found.push_back(gpu);
    }
  }
  return found;
}

std::set<GpuId> GpuSuspects::gpus_with_cases() const {
  std::set<GpuId> gpus;
  for (const auto& [trial, each] : cases_) gpus.insert(each.gpus.begin(), each.gpus.end());
  return gpus;
}

void GpuSuspects::clear(const Gpus& gpus) {
  std::erase_if(cases_, [&](const auto& entry) { return overlap(entry.second.gpus, gpus); });
}

}  // namespace corral::detail
