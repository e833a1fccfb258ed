#pragma once

#include <string>

#include "actors/driver.h"
#include "corral/detail/actor_type.h"
#include "runtime/fd.h"
#include "scheduler/placement/placement.h"

namespace corral::detail {

/// The rank that this process is.
struct RankContext {
  Cluster cluster;
  std::uint64_t group = 0;
  std::string type;
  int rank = 0;
  Placement placement;
  Fd arena;                      ///< A memfd, empty at first, that the group's ranks share.
  std::filesystem::path folder;  ///< Private, on this machine, and removed with the cluster.
  std::optional<HelperResources> helpers;  ///< As in GroupOptions.
};

bool is_rank();

/// Throws Error outside an actor.
const RankContext& current_rank();

/// Whether the head has asked this rank to finish its current call and exit.
bool told_to_quit();

/// In a group that has reserved resources for helpers, ends those that this rank has spawned, and
/// theirs. It does not wait for them to be gone.
void end_helpers();

/// The life of a rank: joins the cluster, checks its GPUs, builds its actor and serves calls.
int run_rank(const ActorTypes& types, const std::string& encoded_arguments, Fd arena);

/// Throws Error unless CUDA shows this process exactly the placement's GPUs, in order.
void verify_devices(const Placement& placement);

}  // namespace corral::detail
