#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "corral/handle.h"
#include "corral/object.h"
#include "corral/resources.h"

namespace corral {

struct ClusterOptions {
  /// Plays a node of this many GPUs. Processes are real; their work runs on the CPU.
  std::optional<int> simulate{};

  /// Plays the node in this file: hwloc XML, `nvidia-smi topo -m` or `corral topology --json`.
  std::filesystem::path topology{};

  /// Uses only these GPUs: nvidia-smi's numbers, ranges, UUIDs or unique prefixes, with commas.
  std::optional<std::string> devices{};

  /// A GPU on which other programs hold more than this is skipped until they let go.
  std::uint64_t busy_above_bytes = std::uint64_t{1} << 30U;

  /// The most that objects and checkpoints may take in all. By default, half of the memory.
  std::optional<std::uint64_t> store_bytes{};

  /// Gives no GPU back to other runs on the node while there is work for it.
  bool keep_gpus = false;

  /// How long a trial runs at least before it is paused to give its GPUs to another run.
  Duration min_stay{60};
};

/// The first eight fields are those of Resources, and count for the whole group.
struct SpawnOptions {
  int gpus = 0;
  std::optional<int> ranks{};
  std::optional<int> cpus{};
  std::uint64_t memory_bytes = 0;
  std::uint64_t gpu_memory_bytes = 0;
  bool require_nvlink = false;
  bool mix_models = false;
  bool bind = true;

  /// For `Cluster::find`. A named actor lives until it is stopped, even with no handle.
  std::string name{};

  /// Times that it is built again, from the same arguments, after a process dies.
  int max_restarts = 0;

  /// If it has no resources after this long, it ends and its calls throw NotPlaced.
  std::optional<Duration> timeout{};

  /// The program that has registered the actor. By default, this one.
  std::filesystem::path program{};

  /// What that program is started with, once for all of its actors.
  std::vector<std::string> program_arguments{};
  std::map<std::string, std::string> program_env{};

  /// A folder for each rank's output, as rank-N.log. By default it goes where the driver's does.
  std::filesystem::path logs{};

  /// Variables for each rank, on top of the driver's. They are set after its program has loaded.
  std::map<std::string, std::string> env{};

  bool numeric_devices = false;  ///< As in Resources.
  double gpu_share = 1;          ///< As in Resources.
};

namespace detail {

struct ClusterState;

}  // namespace detail

/// Places actors on this machine and holds their objects. Copies share one cluster, and any thread
/// may use it. Destroying the driver's last copy stops every actor and waits until it is gone.
class Cluster {
 public:
  explicit Cluster(const ClusterOptions& options = {});

  /// Starts an actor: one process, which sees all the GPUs that it asks for. Returns at once; calls
  /// wait until it has been placed and built. Throws Infeasible if it could never be placed.
  template <class T, class... Args>
  Handle<T> spawn(SpawnOptions options, const Args&... args) const {
    if (options.ranks.value_or(1) != 1)
      throw InvalidInput("spawn starts one actor; for several ranks use spawn_group");
    options.ranks = 1;
    return spawn_group<T>(options, args...)[0];
  }

  template <class T>
  Handle<T> spawn() const {
    return spawn<T>({});
  }

  /// As `spawn`, for `options.ranks` actors (by default one for each GPU), placed all or nothing.
  template <class T, class... Args>
  Group<T> spawn_group(const SpawnOptions& options, const Args&... args) const {
    using Table = detail::TableOf<T>;
    auto [group, size] = start(options, Table::kName, Table::signature(), [&](Writer& writer) {
      detail::write_arguments(writer, std::type_identity<typename Table::Arguments>(), args...);
    });
    return detail::Access::make<Group<T>>(std::move(group), size);
  }

  /// The actor, or rank 0 of the group, that has this name. Throws InvalidInput if none does.
  template <class T>
  Handle<T> find(const std::string& name) const {
    return find_group<T>(name)[0];
  }

  template <class T>
  Group<T> find_group(const std::string& name) const {
    auto [group, size] = look_up(name, detail::TableOf<T>::signature());
    return detail::Access::make<Group<T>>(std::move(group), size);
  }

  /// Copies `value` into shared memory. Throws Error if the store is full.
  template <class T>
  Object<T> put(const T& value) const {
    return detail::Access::make<Object<T>>(
        detail::pack_shared(endpoint(), [&](Writer& writer) { writer.write(value); }));
  }

 private:
  friend struct detail::Access;
  friend struct detail::ClusterState;
  explicit Cluster(std::shared_ptr<detail::ClusterState> state) : state_(std::move(state)) {}

  detail::Endpoint& endpoint() const;
  std::pair<detail::Ref, int> start(const SpawnOptions& options, std::string_view type,
                                    std::string signature, const detail::Encoder& arguments) const;
  std::pair<detail::Ref, int> look_up(const std::string& name, const std::string& signature) const;

  std::shared_ptr<detail::ClusterState> state_;
};

}  // namespace corral
