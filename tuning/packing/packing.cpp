#include "tuning/packing/packing.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "runtime/text.h"
#include "scheduler/placement/gpu_share.h"

namespace corral::detail {
namespace {

/// A reservation exceeds what was measured by this factor, and on a GPU by kLeastMarginBytes too.
constexpr double kMargin = 1.15;
constexpr std::uint64_t kLeastMarginBytes = std::uint64_t{128} << 20U;

/// For a GPU in a topology file that gives no sizes. Its node is simulated, so any will do.
constexpr std::uint64_t kUsualGpuBytes = std::uint64_t{80} << 30U;

std::uint64_t with_margin(std::uint64_t bytes) {
  return static_cast<std::uint64_t>(static_cast<double>(bytes) * kMargin);
}

}  // namespace

Packing::Packing(const Study& study, const Nodes& nodes)
    : is_automatic_(study.pack == Pack::automatic), sizes_(study.space) {
  for (const Topology& node : nodes) {
    if (node.memory_bytes) host_bytes_ = std::max(host_bytes_.value_or(0), *node.memory_bytes);
    for (const Gpu& gpu : node.gpus) {
      const std::uint64_t bytes = gpu.memory_bytes.value_or(kUsualGpuBytes);
      gpu_bytes_ = gpu_bytes_ == 0 ? bytes : std::min(gpu_bytes_, bytes);
      if (!admits_several(node, gpu)) obstacle_ = "in exclusive mode a GPU admits one process";
    }
  }
}

Resources Packing::fit(Resources request, int trial, const Config& config) const {
  if (alone_.contains(trial)) {
    request.gpu_share = 1;
  } else if (const std::optional<Footprint> bound = packs() ? sizes_.bound(config) : std::nullopt) {
    request.gpu_share = share_for(bound->gpu_bytes);
    const std::uint64_t bytes = with_margin(bound->host_bytes);
    request.memory_bytes =
        std::max(request.memory_bytes, std::min(bytes, host_bytes_.value_or(bytes)));
  }
  return request;
}

bool Packing::suffices(const Resources& held, const Resources& needed) const {
  if (!is_automatic_) return held == needed;
  return !shares_gpu(held) ||
         (needed.gpu_share <= held.gpu_share && needed.memory_bytes <= held.memory_bytes);
}

bool Packing::measures(const Resources& resources) const {
  return packs() && !shares_gpu(resources);
}

bool Packing::wants_save(int trial) const {
  const auto found = attempts_.find(trial);
  return found != attempts_.end() && found->second.is_measured &&
         found->second.scored_reports == 1 && !found->second.has_saved;
}

std::optional<int> Packing::crowd_limit() const {
  if (!is_automatic_) return std::nullopt;
  return obstacle_.empty() ? crowd_.limit() : 1;
}

void Packing::placed(int trial, const Resources& resources, const std::vector<GpuId>& gpus,
                     Seconds now) {
  if (!packs()) return;
  attempts_[trial] = {.is_measured = measures(resources)};
  crowd_.placed(trial, gpus.at(0), now);
}

void Packing::reported(int trial, bool is_scored, Seconds worked, Seconds now) {
  const auto found = attempts_.find(trial);
  if (found == attempts_.end()) return;
  found->second.has_saved = found->second.scored_reports > 0;
  found->second.scored_reports += is_scored ? 1 : 0;
  crowd_.reported(trial, worked, now);
}

void Packing::weighed(int trial, const Config& config, const std::optional<Footprint>& footprint) {
  const auto found = attempts_.find(trial);
  if (found == attempts_.end() || !found->second.is_measured) return;
  if (!footprint) {
    obstacle_ = "NVML does not tell how much GPU memory a trial takes";
    return;
  }
  Attempt& attempt = found->second;
  attempt.counts = attempt.counts && attempt.footprint == footprint;
  attempt.footprint = footprint;
  if (attempt.scored_reports >= reports_to_measure_ && !std::exchange(attempt.counts, true))
    sizes_.add(config, *footprint);
}

bool Packing::can_shrink(int trial) const {
  const auto found = attempts_.find(trial);
  return packs() && found != attempts_.end() && found->second.is_measured && found->second.counts;
}

void Packing::shrunk(int trial) {
  if (const auto found = attempts_.find(trial); found != attempts_.end())
    found->second.is_measured = false;
}

/// A trial that lasted as long as others are measured has its peak later than any measurement saw.
void Packing::ran_out_of_memory(int trial) {
  alone_.insert(trial);
  const auto found = attempts_.find(trial);
  if (found == attempts_.end() || found->second.scored_reports < reports_to_measure_) return;
  reports_to_measure_ = found->second.scored_reports + 2;
  sizes_.forget_measurements();
  for (auto& entry : attempts_) entry.second.counts = false;
}

void Packing::left(int trial, const Config& config, bool has_ended_well, Seconds now) {
  const auto attempt = attempts_.extract(trial);
  if (!attempt) return;
  crowd_.left(trial, now);
  // A trial may be too short for a whole measurement.
  const Attempt& gone = attempt.mapped();
  if (has_ended_well && gone.is_measured && gone.footprint && gone.scored_reports > 0)
    sizes_.add(config, *gone.footprint);
}

std::string Packing::summary() const {
  if (!is_automatic_) return "";
  if (!obstacle_.empty()) return "1 trial to a GPU, since " + obstacle_;
  const int limit = crowd_.limit();
  if (const std::optional<double> gain = crowd_.last_gain()) {
    return fmt::format("{} to a GPU, since {} made only {:.2f} times as many iterations a second",
                       count_of(limit, "trial"), limit + 1, *gain);
  }
  const auto range = sizes_.range_bytes();
  if (!range) return "1 trial to a GPU, until one has been measured";
  const auto [least, most] = *range;
  const std::string sizes = format_bytes(least) == format_bytes(most)
                                ? format_bytes(most)
                                : format_bytes(least) + " to " + format_bytes(most);
  const auto fit = static_cast<int>(1 / share_for(least));
  if (fit < limit) {
    return fmt::format("{} to a GPU, since trials take {} of its {}", count_of(fit, "trial"), sizes,
                       format_bytes(gpu_bytes_));
  }
  return fmt::format("{} trials to a GPU, {}; trials take {}", limit,
                     limit == 2 ? "to see whether that is faster"
                                : fmt::format("since {} were faster than {}", limit - 1, limit - 2),
                     sizes);
}

double Packing::share_for(std::uint64_t gpu_bytes) const {
  const std::uint64_t bytes = std::max(gpu_bytes, kContextBytes);
  const std::uint64_t reserved = std::max(with_margin(bytes), bytes + kLeastMarginBytes);
  return std::clamp(static_cast<double>(reserved) / static_cast<double>(gpu_bytes_), kLeastGpuShare,
                    1.0);
}

}  // namespace corral::detail
