#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/group_status.h"
#include "actors/job.h"
#include "corral/cluster.h"
#include "runtime/process/launch.h"
#include "scheduler/sharing/run_claim.h"

/// What the layers above may ask of a cluster in the driver's process, beyond the public API.

namespace corral::detail {

/// The node that the options choose, discovered or played.
Topology topology_for(const ClusterOptions& options);

/// As `Cluster(options)`, with only the first `gpus` of the node's GPUs, and counting `cpus` CPUs
/// whatever it has.
Cluster cluster_with(const ClusterOptions& options, std::optional<int> gpus,
                     std::optional<int> cpus);

/// A cluster over all nodes of the batch job that this process is in, if it is in one. `shared` is
/// called only then, and gives the folder that the nodes must share, or an empty path.
std::optional<Cluster> cluster_on_allocation(const ClusterOptions& options,
                                             const std::function<std::filesystem::path()>& shared);

const Nodes& nodes_of(const Cluster& cluster);

/// The most memory that objects and checkpoints may take.
std::uint64_t store_bytes_of(const Cluster& cluster);

/// For making buffers.
Endpoint& endpoint_of(const Cluster& cluster);

/// Grants the GPU no more. `why` follows the GPU's name in a sentence.
void set_gpu_aside(const Cluster& cluster, const GpuId& gpu, const std::string& why);

/// Tells the other runs on this machine what this one is doing, and how many GPUs it could use.
void announce(const Cluster& cluster, const RunDemand& demand);

/// From now on, no group is placed on a GPU that has this many.
void limit_groups_on_a_gpu(const Cluster& cluster, int most);

/// What `nodes_of` would give with this list for --devices. Throws InvalidInput.
Nodes nodes_with_devices(const Cluster& cluster, const std::string& list);

/// Uses only these GPUs from now on, and recalls the groups on others. It changes `nodes_of`.
void choose_devices(const Cluster& cluster, const std::string& list);

/// What has happened so far to the batch job that the cluster spans. Any thread may call this.
JobEvents job_events(const Cluster& cluster);

/// What a cluster has to say of itself.
struct ClusterHealth {
  std::string
      failure;  ///< Why one of its threads has ended, if one has. It then does nothing more.
  std::set<std::string> warnings;
};

ClusterHealth health_of(const Cluster& cluster);

/// While this lives, a buffer that the store has no room for is a nameless file in `folder`.
class Spilling {
 public:
  Spilling(const Cluster& cluster, const std::filesystem::path& folder);
  Spilling(const Spilling&) = delete;
  Spilling& operator=(const Spilling&) = delete;
  ~Spilling();

 private:
  const Cluster& cluster_;
};

/// Removes the copies of buffers that earlier clusters have left in the shared folder.
void remove_old_buffer_copies(const Cluster& cluster, const std::filesystem::path& shared);

/// Has the node that holds the buffer write these files below `folder`, and returns their XXH3
/// checksums. Nothing is written or returned if `map_buffer` would need no copy. Blocks until the
/// files are synced. Throws ObjectLost if the node is lost first, and Error if it cannot write.
std::optional<std::vector<std::uint64_t>> write_from_its_node(const Ref& buffer,
                                                              const std::filesystem::path& folder,
                                                              std::vector<BufferSlice> files);

/// As SpawnOptions, in the types that the layers above already have.
struct GroupOptions {
  Resources resources;
  Program program;             ///< With an empty command, the running program.
  std::filesystem::path logs;  ///< The caller makes this folder.
  Environment env;
  std::vector<GpuId> avoided_gpus;  ///< The group gets these only if no others can serve.

  /// If set, this part of `resources` is for the actors that its ranks spawn, which get nothing
  /// else, have names of their own, and end with it. Such a group must not restart.
  std::optional<HelperResources> helpers{};
  std::string name{};
  int max_restarts = 0;
  std::optional<Payload> arguments{};  ///< By default, none.
};

/// Throws as `Cluster::spawn_group` does.
Ref start_group(const Cluster& cluster, const GroupOptions& options, std::string_view type,
                std::string signature);

/// For an actor whose constructor takes nothing.
template <class T>
Group<T> spawn_group(const Cluster& cluster, const GroupOptions& options) {
  return Access::make<Group<T>>(
      start_group(cluster, options, TableOf<T>::kName, TableOf<T>::signature()),
      rank_count(options.resources));
}

/// The latest that the head has said of the group. Neither this nor the next three block.
GroupStatus status_of(const GroupHold& group);

/// Asks for the group's end. Its ranks are killed after `grace`, or at once if there is none.
void begin_end(const GroupHold& group, const std::string& cause, std::optional<Duration> grace);

/// Kills the group as if it had died, so that it starts again if it has restarts left.
void restart_group(const Ref& group, const std::string& cause);

/// A group of one GPU needs only these resources from now on. Its share must not grow.
void shrink_group(const GroupHold& group, const Resources& resources);

/// Kills a group whose work has failed, and has its GPUs checked before they are granted again.
void end_as_failed(const GroupHold& group, const std::string& cause);

}  // namespace corral::detail
