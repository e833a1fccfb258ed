#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "corral/scheduler/placement/placement.h"

namespace corral::detail {

using RequestId = std::uint64_t;

/// The sole right to some GPUs, CPUs and memory, until it is given back to the Allocator.
class Lease {
 public:
  Lease(Lease&&) = default;
  Lease& operator=(Lease&&) = default;

  const Placement& placement() const { return placement_; }

 private:
  friend class Allocator;
  Lease() = default;

  Resources request_;
  GpuSet gpus_;
  std::vector<CpuList> reserved_cpus_;
  Placement placement_;
};

/// Decides who gets which GPUs. It does no I/O and reads no clock, so a run, a dry run and a
/// simulation all use this one class.
///
/// Requests are served in order. One may pass an earlier one only if they want different kinds of
/// resource, so a large request is never starved by small ones.
class Allocator {
 public:
  struct Wait {
    std::string reason;
  };
  struct Refusal {
    std::string reason;
  };
  struct Decision {
    RequestId request;
    std::variant<Lease, Wait, Refusal> outcome;
  };

  /// After this many hardware errors a GPU is set aside for the rest of the run.
  static constexpr int kMostHardwareErrors = 2;

  /// `inherited` is the environment that ranks start from.
  explicit Allocator(Topology node, Environment inherited = {});

  const Topology& node() const { return node_; }

  /// Throws InvalidInput or Infeasible if the request could never be granted.
  void check(const Resources& request) const;

  /// Queues a request that has passed `check`. One that was granted before goes to the front.
  void submit(RequestId id, const Resources& request, bool front = false);
  void withdraw(RequestId id);
  void release(Lease lease);

  /// Grants what now fits. A request that must wait is listed when its reason has changed, and one
  /// is refused if GPUs that it needs have been set aside.
  std::vector<Decision> decide();

  /// Keeps a GPU from being granted while someone else uses it. An empty reason frees it.
  void set_busy(const std::string& uuid, std::string reason);

  /// True if this error sets the GPU aside.
  bool record_hardware_error(const std::string& uuid);

  /// The GPUs that no lease holds.
  std::vector<Gpu> idle_gpus() const;

 private:
  struct GpuState {
    bool leased = false;
    std::string busy;
    int hardware_errors = 0;

    bool set_aside() const { return hardware_errors >= kMostHardwareErrors; }
    bool free() const { return !leased && busy.empty() && !set_aside(); }
  };
  struct Waiter {
    RequestId id;
    Resources request;
    std::string reason;
  };

  GpuState& state_of(const std::string& uuid);
  std::optional<std::string> refusal_of(const Resources& request) const;
  std::variant<Lease, Wait, Refusal> try_grant(const Resources& request);
  std::string why_no_group(const Resources& request, const GpuSet& free) const;

  Topology node_;
  Environment inherited_;
  CpuShares cpu_shares_;
  std::vector<GpuState> gpus_;
  std::int64_t cpus_leased_ = 0;
  std::uint64_t memory_leased_bytes_ = 0;
  std::deque<Waiter> queue_;
};

}  // namespace corral::detail
