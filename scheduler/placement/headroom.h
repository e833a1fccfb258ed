#pragma once

#include <cstdint>
#include <optional>

#include "corral/resources.h"
#include "scheduler/topology/topology.h"

namespace corral::detail {

/// Says whether one more request could fit beside those that a study has made already, without
/// making it. It counts only totals, so it never says no where the Allocator would say yes.
class Headroom {
 public:
  /// Has room for everything.
  Headroom() = default;
  explicit Headroom(const Nodes& nodes) : gpus_(count_gpus(nodes)), cpus_(0) {
    for (const Topology& node : nodes)
      cpus_ =
          cpus_ && node.cpu_capacity ? std::optional(*cpus_ + *node.cpu_capacity) : std::nullopt;
  }

  bool fits(const Resources& request) const {
    return (!gpus_ || request.gpus <= *gpus_) && (!cpus_ || request.cpus.value_or(0) <= *cpus_);
  }

  void take(const Resources& request) { add(request, -1); }
  void give_back(const Resources& request) { add(request, 1); }

 private:
  void add(const Resources& request, std::int64_t sign) {
    if (gpus_) *gpus_ += sign * request.gpus;
    if (cpus_) *cpus_ += sign * request.cpus.value_or(0);
  }

  // What is left. Nothing stands for no known limit.
  std::optional<std::int64_t> gpus_;
  std::optional<std::int64_t> cpus_;
};

}  // namespace corral::detail
