#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/placement/placement.h"
#include "scheduler/topology/gpu_health.h"

namespace corral::detail {

/// The sole right to some GPUs, or to a share of one, and to CPUs and memory of the same node,
/// until it is given back.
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
  std::vector<CpuList> reserved_cpus_;
  Placement placement_;
};

/// What the other runs on a node leave to this one.
struct Allowance {
  /// The GPUs that get no new lease, by UUID. Each reason follows the GPU's name in a sentence.
  std::map<std::string, std::string> withheld;
  std::optional<int> most_gpus;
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

  struct GpuState {
    std::string uuid;
    bool left_out = false;  ///< It is not among the devices that the run may use.
    int leases = 0;
    std::int64_t parts = 0;  ///< The sum of its leases' shares.
    std::string busy;
    std::string withheld;
    std::string fault;
    bool latest_lease_failed = false;

    bool set_aside() const { return !fault.empty(); }
    bool usable() const { return !left_out && !set_aside(); }
    bool open() const { return usable() && busy.empty() && withheld.empty(); }
    bool free() const { return leases == 0 && open(); }
  };

  NodeCapacity(Topology topology, std::size_t index);

  const Topology& topology() const { return topology_; }
  std::size_t index() const { return index_; }

  /// The topology's GPUs, and after them its hidden ones.
  const std::vector<GpuState>& gpus() const { return gpus_; }

  Room room() const;
  bool has_host_room_for(const Resources& request) const;

  /// The GPUs that the request would get now, or nothing if it does not fit. GPUs whose latest
  /// lease failed are used last, so that a faulty GPU does not fail one trial after another. A
  /// share goes on a free GPU if there is one, and otherwise where the fewest others are.
  std::optional<GpuSet> offer(const Resources& request, const std::vector<GpuId>& avoided) const;

  /// Whether the request would fit without the `avoided` GPUs once this run's own leases ended.
  bool can_do_without(const Resources& request, const std::vector<GpuId>& avoided) const;

  std::string why_no_offer(const Resources& request) const;

  /// Why the request would not fit even if no GPU were leased or busy. Nothing if it would fit.
  std::optional<std::string> refusal_of(const Resources& request) const;

  /// Leases the GPUs that `offer` returned. `inherited` is the environment that ranks start from.
  Lease grant(const Resources& request, const GpuSet& offered, const Environment& inherited);
  void release(Lease lease, bool failed);

  /// Gives back part of a lease's one GPU, and changes the host memory that is counted for it.
  void shrink(Lease& lease, double gpu_share, std::uint64_t memory_bytes);

  /// From now on, no share goes on a GPU that has this many leases.
  void limit_leases_on_a_gpu(int most) { most_leases_ = most; }

  void allow(const Allowance& allowance);

  /// From now on, offers only the `chosen` GPUs of `whole`, which is this node with all its GPUs.
  /// Leases on others go on.
  void choose_devices(Topology whole, const std::vector<Gpu>& chosen);

  /// Keeps a GPU from being offered while someone else uses it. An empty reason frees it.
  void set_busy(const std::string& uuid, std::string reason);

  /// Stops offering the faulty GPU for good. Returns false if it was set aside already.
  bool set_aside(const GpuFault& fault);
  bool has_set_aside() const;

  /// The GPUs that no lease holds.
  std::vector<Gpu> idle_gpus() const;

  const GpuState& state_of(const std::string& uuid) const { return gpus_[position_of(uuid)]; }

 private:
  std::size_t position_of(const std::string& uuid) const;
  std::optional<GpuSet> offer_free(const Resources& request,
                                   const std::vector<GpuId>& avoided) const;
  std::optional<GpuSet> offer_leased(const Resources& request,
                                     const std::vector<GpuId>& avoided) const;
  GpuSet without(GpuSet gpus, const std::vector<GpuId>& avoided) const;
  std::string obstacles() const;
  bool may_take(int gpus) const;
  bool has_cpus_for(const Resources& request) const;
  bool has_memory_for(const Resources& request) const;
  std::uint64_t free_memory_bytes() const;

  Topology topology_;
  std::size_t index_;
  CpuShares cpu_shares_;
  std::vector<GpuState> gpus_;
  std::int64_t cpus_leased_ = 0;
  std::uint64_t memory_leased_bytes_ = 0;
  std::optional<int> most_gpus_;
  std::optional<int> most_leases_;
};

}  // namespace corral::detail
