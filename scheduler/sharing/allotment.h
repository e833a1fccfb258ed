#pragma once

#include <set>
#include <span>
#include <string>

#include "scheduler/placement/node_capacity.h"
#include "scheduler/sharing/run_claim.h"

namespace corral::detail {

/// What one run may take and must give back, so that the node comes to its even split.
struct Allotment {
  int share = 0;
  Allowance allowance;
  std::set<std::string> recalled;  ///< The GPUs whose trials are to pause.
};

/// Every run works this out for itself, from the same claims, so they agree without a daemon.
///
/// Free GPUs are kept for the runs that are due some, in order. Where those are too few, the rest
/// are recalled from runs above their shares, but only if that lets the waiting run start. If it
/// must wait for work that cannot be paused, a run that is proven to pause may use the free GPUs
/// meanwhile.
Allotment allot(std::span<const RunClaim> runs, std::size_t own, double now);

/// Why a GPU that this run holds cannot be had. It follows the GPU's name in a sentence.
std::string held_by(const RunClaim& run);

}  // namespace corral::detail
