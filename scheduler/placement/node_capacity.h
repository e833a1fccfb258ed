#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/placement/placement.h"
#include "scheduler/topology/gpu_health.h"

namespace corral::detail {

/// The sole right to some GPUs, CPUs and memory of one node, until it is given back.
class Lease {
 public:
  Lease(Lease&&) = default;
  Lease& operator=(Lease&&) = default;

  std::size_t node() const { return node_; }
  const Placement& placement() const { return placement_; }

 private:
  friend class NodeCapacity;
  Lease() = default;

  std::size_t node_ = 0;
  Resources request_;
  GpuSet gpus_;
  std::vector<CpuList> reserved_cpus_;
  Placement placement_;
};

/// One node's GPUs, CPUs and memory, and which of them are leased, busy or set aside.
class NodeCapacity {
 public:
  /// The free GPUs and CPUs. Ascending order puts the fullest node first.
  struct Room {
    std::int64_t gpus = 0;
    std::int64_t cpus = 0;

    auto operator<=>(const Room&) const = default;
  };

  NodeCapacity(Topology topology, std::size_t index);

  const Topology& topology() const { return topology_; }
  std::size_t index() const { return index_; }

  Room room() const;

  /// The GPUs that the request would get now, or nothing if it does not fit. GPUs whose latest
  /// lease failed are used last, so that a faulty GPU does not fail one trial after another.
  std::optional<GpuSet> offer(const Resources& request, const std::vector<GpuId>& avoided) const;

  /// Whether the request would fit without the `avoided` GPUs once this run's own leases ended.
  bool can_do_without(const Resources& request, const std::vector<GpuId>& avoided) const;

  std::string why_no_offer(const Resources& request) const;

  /// Why the request would not fit even if no GPU were leased or busy. Nothing if it would fit.
  std::optional<std::string> refusal_of(const Resources& request) const;

  /// Leases the GPUs that `offer` returned. `inherited` is the environment that ranks start from.
  Lease grant(const Resources& request, GpuSet offered, const Environment& inherited);
  void release(Lease lease, bool failed);

  /// Keeps a GPU from being offered while someone else uses it. An empty reason frees it.
  void set_busy(const std::string& uuid, std::string reason);

  /// Stops offering the faulty GPU for good. Returns false if it was set aside already.
  bool set_aside(const GpuFault& fault);
  bool has_set_aside() const;

  /// The GPUs that no lease holds.
  std::vector<Gpu> idle_gpus() const;

 private:
  struct GpuState {
    bool leased = false;
    std::string busy;
    std::string fault;
    bool latest_lease_failed = false;

    bool set_aside() const { return !fault.empty(); }
    bool free() const { return !leased && busy.empty() && !set_aside(); }
  };

  GpuState& state_of(const std::string& uuid);
  GpuSet without(GpuSet gpus, const std::vector<GpuId>& avoided) const;
  bool has_cpus_for(const Resources& request) const;
  bool has_memory_for(const Resources& request) const;

  Topology topology_;
  std::size_t index_;
  CpuShares cpu_shares_;
  std::vector<GpuState> gpus_;
  std::int64_t cpus_leased_ = 0;
  std::uint64_t memory_leased_bytes_ = 0;
};

}  // namespace corral::detail
