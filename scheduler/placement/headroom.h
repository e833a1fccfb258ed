#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "corral/resources.h"
#include "scheduler/placement/gpu_share.h"
#include "scheduler/topology/topology.h"

namespace corral::detail {

/// Says whether one more request could fit beside those that a study has made already, without
/// making it. It counts only totals, so it never says no where the Allocator would say yes.
class Headroom {
 public:
  /// Has room for everything.
  Headroom() = default;
  explicit Headroom(const Nodes& nodes)
      : gpu_parts_(count_gpus(nodes) * kPartsOfAGpu), cpus_(0), memory_bytes_(0) {
    for (const Topology& node : nodes) {
      cpus_ = sum(cpus_, node.cpu_capacity);
      memory_bytes_ = sum(memory_bytes_, node.memory_bytes);
    }
  }

  bool fits(const Resources& request) const {
    return (!gpu_parts_ || request.gpus * parts_of(request) <= *gpu_parts_) &&
           fits_on_host(request);
  }

  /// As `fits`, for the CPUs and the memory alone.
  bool fits_on_host(const Resources& request) const {
    return (!cpus_ || request.cpus.value_or(0) <= *cpus_) &&
           (!memory_bytes_ || request.memory_bytes == 0 ||
            std::cmp_less_equal(request.memory_bytes, *memory_bytes_));
  }

  void take(const Resources& request) { add(request, -1); }
  void give_back(const Resources& request) { add(request, 1); }

 private:
  using Amount = std::optional<std::int64_t>;  ///< Nothing stands for no known limit.

  static Amount sum(Amount one, Amount other) {
    return one && other ? Amount(*one + *other) : std::nullopt;
  }

  void add(const Resources& request, std::int64_t sign) {
    gpu_parts_ = sum(gpu_parts_, sign * request.gpus * parts_of(request));
    cpus_ = sum(cpus_, sign * request.cpus.value_or(0));
    memory_bytes_ = sum(memory_bytes_, sign * static_cast<std::int64_t>(request.memory_bytes));
  }

  // What is left.
  Amount gpu_parts_;
  Amount cpus_;
  Amount memory_bytes_;
};

}  // namespace corral::detail
