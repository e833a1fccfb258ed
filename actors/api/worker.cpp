#include "actors/worker.h"

#include <atomic>

#include "actors/job.h"
#include "actors/rank.h"
#include "runtime/process/keeper.h"
#include "runtime/process/launcher.h"
#include "scheduler/topology/cuda.h"
#include "scheduler/topology/probe.h"

namespace corral::detail {
namespace {

std::atomic<bool>& is_driver() {
  static std::atomic<bool> flag = false;
  return flag;
}

/// A program that asked for GPUs while it loaded in the launcher was shown none. CUDA remembers
/// that, and no call tells whether it has happened, so a forked rank finds out by trying.
bool fork_has_broken_cuda() {
  return get_env("CORRAL_DEVICE").value_or("").starts_with("cuda") &&
         list_cuda_devices().by_ordinal.empty();
}

}  // namespace

void enter_if_worker(const ActorTypes& types, const WorkerHooks& hooks) {
  const std::optional<Role> role = assigned_role();
  if (!role) {
    is_driver() = true;
    return;
  }
  if (role == Role::agent) run_agent();
  outlive_warnings();
  const Channel parent = accept_role();
  const RankMain rank_main = [&](const std::string& encoded_arguments, Fd arena) {
    const auto rank = [&] { return run_rank(types, encoded_arguments, std::move(arena)); };
    return hooks.around_rank ? hooks.around_rank(rank) : rank();
  };
  const auto fork_hazard = [&] {
    return cuda_is_initialised() ? "initialised CUDA" : hooks.fork_hazard;
  };
  switch (*role) {
    case Role::launcher:
      run_launcher(parent, {rank_main, fork_hazard, fork_has_broken_cuda,
                            /*ignore_outside_sigterm=*/current_job().has_value()});
    case Role::rank:
      run_exec_rank(parent, rank_main);
    case Role::probe:
      run_probe(parent, kAskForGpus);
    case Role::monitor:
      run_monitor(parent);
    case Role::gpu_check:
      run_gpu_check(parent);
    case Role::agent:
      break;
  }
}

void require_worker_entry() {
  if (is_driver()) return;
  throw InvalidInput(
      "call corral::init(registry) at the start of main(), before making a Cluster; "
      "inside an actor, use this_actor::cluster()");
}

}  // namespace corral::detail
