#include "tuning/plan/gpu_suspects.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace corral::detail {
namespace {

constexpr std::size_t kWitnesses = 2;

/// Keeps a study in which everything fails from slowing down.
constexpr std::size_t kMostCases = 256;

constexpr auto any_case = [](const auto& /*each*/) { return true; };

bool includes(const GpuSuspects::Gpus& gpus, const GpuId& gpu) {
  return std::ranges::count(gpus, gpu) > 0;
}

bool overlap(const GpuSuspects::Gpus& first, const GpuSuspects::Gpus& second) {
  return std::ranges::find_first_of(first, second) != first.end();
}

}  // namespace

std::size_t GpuSuspects::count_cases(const GpuId& gpu, const auto& wanted) const {
  return std::ranges::count_if(cases_, [&](const auto& entry) {
    return includes(entry.second.gpus, gpu) && wanted(entry.second);
  });
}

std::vector<int> GpuSuspects::failed(int trial, const Gpus& gpus, std::int64_t iterations,
                                     bool hints_at_gpu) {
  if (gpus.empty()) return {};
  if (overlap(gpus, faulty_)) return {trial};
  if (!avoided_by(trial).empty() && !overlap(cases_.at(trial).gpus, gpus)) row_needed_ += 2;
  cases_[trial] = {gpus, iterations, hints_at_gpu};
  has_new_evidence_ = true;
  if (cases_.size() > kMostCases) cases_.erase(cases_.begin());
  // If trials fail on nearly every GPU, it is not the GPUs, and there is nowhere to check.
  if (total_ - std::ssize(gpus_with_cases()) < std::ssize(gpus)) return {};

  Gpus suspected = gpus;
  std::erase_if(suspected,
                [&](const GpuId& gpu) { return count_cases(gpu, any_case) < row_needed_; });
  std::vector<int> to_check;
  for (auto& [id, each] : cases_) {
    const bool is_in_doubt = overlap(each.gpus, suspected) || (id == trial && hints_at_gpu);
    if (!is_in_doubt || each.passed_elsewhere || !cross_checked_.insert(id).second) continue;
    each.is_cross_checked = true;
    to_check.push_back(id);
  }
  return to_check;
}

void GpuSuspects::advanced(int trial, const Gpus& gpus, std::int64_t iterations) {
  const auto own = cases_.find(trial);
  if (own == cases_.end() || iterations <= own->second.iterations) return;
  if (overlap(own->second.gpus, gpus)) {
    clear(gpus);
  } else if (!std::exchange(own->second.passed_elsewhere, true)) {
    has_new_evidence_ = true;
  }
}

void GpuSuspects::ended_well(int trial, const Gpus& gpus, bool completed) {
  if (completed) advanced(trial, gpus, std::numeric_limits<std::int64_t>::max());
  clear(gpus);
}

GpuSuspects::Gpus GpuSuspects::avoided_by(int trial) const {
  const auto own = cases_.find(trial);
  if (own == cases_.end() || !own->second.is_cross_checked || own->second.passed_elsewhere)
    return {};
  const std::set<GpuId> doubted = gpus_with_cases();
  return {doubted.begin(), doubted.end()};
}

GpuSuspects::Verdict GpuSuspects::take_verdict() {
  Verdict verdict;
  if (!std::exchange(has_new_evidence_, false)) return verdict;
  for (const GpuId& gpu : gpus_with_cases()) {
    if (!includes(faulty_, gpu) && is_proven_faulty(gpu)) verdict.faulty.push_back(gpu);
  }
  faulty_.insert(faulty_.end(), verdict.faulty.begin(), verdict.faulty.end());
  for (const auto& [trial, each] : cases_) {
    if (overlap(each.gpus, verdict.faulty) && !each.is_cross_checked && !each.passed_elsewhere)
      verdict.wronged.push_back(trial);
  }
  return verdict;
}

bool GpuSuspects::is_proven_faulty(const GpuId& gpu) const {
  const auto passed = [](const Case& each) { return each.passed_elsewhere; };
  const auto blamed_it = [](const Case& each) {
    return each.passed_elsewhere && each.hints_at_gpu;
  };
  return count_cases(gpu, blamed_it) >= kWitnesses ||
         (count_cases(gpu, passed) >= kWitnesses && count_cases(gpu, any_case) >= row_needed_ + 2);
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
