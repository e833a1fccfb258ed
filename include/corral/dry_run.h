#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "corral/cluster.h"
#include "corral/study.h"

namespace corral {

/// Where one rank of a trial would run.
struct PlannedRank {
  std::optional<int> ordinal;  ///< The rank's CUDA device. Nothing without GPUs.
  std::vector<int> cpus;       ///< The CPUs that it is bound to. Empty if it is unbound.
  int threads = 1;             ///< Its thread count, or 0 if corral sets no limit.
};

/// Where one trial would run, and with which config.
struct PlannedTrial {
  int trial = 0;
  Config config;
  std::vector<int> gpus;  ///< As nvidia-smi numbers them, in the order of their ordinals.
  std::string link;       ///< The weakest link between two of the GPUs, if there are two.
  std::vector<int> numa;  ///< The GPUs' NUMA nodes, as far as they are known.
  std::vector<PlannedRank> ranks;
  /// Variables that every rank gets on top of this process's.
  std::map<std::string, std::string> env;
  /// A command trial's command, with its parameters filled in.
  std::vector<std::string> command{};
  std::string node{};    ///< The name of one of `DryRun::nodes`, or empty.
  double gpu_share = 1;  ///< The part of its GPU that it has.
};

/// One node of a run that has several, and the GPUs that would stay idle on it.
struct PlannedNode {
  std::string name;
  std::vector<int> idle_gpus;
};

/// What a run would do first. `simulated` says that the node came from a file or a GPU count.
struct DryRun {
  bool simulated = false;
  std::vector<PlannedTrial> placements;  ///< The trials that would start at once.
  std::string waiting_for;               ///< What the next trial would wait for, if there is one.
  std::vector<int> idle_gpus;            ///< The GPUs that no trial would get, node after node.
  std::vector<std::string> warnings;
  std::vector<PlannedNode> nodes{};  ///< Empty if the run has only this machine.

  /// The GPUs that nobody is using now, and the other runs that are waiting for some. Both are
  /// empty for a batch job.
  std::vector<int> free_gpus{};
  int waiting_runs = 0;
};

/// Places a study's first trials with the very code that a run uses, and trains and writes nothing.
/// Starts the program for a moment to check the trainable. Throws as `run` would.
///
/// `nodes` previews a batch job of that many nodes, each like the one that `options` gives.
DryRun dry_run(const Study& study, const ClusterOptions& options = {},
               std::optional<int> nodes = std::nullopt);

/// Places `trials` equal requests, with no study. By default it places as many as fit. Throws
/// InvalidInput for a bad request, and Infeasible if it could never fit.
DryRun dry_run(const Resources& request, const ClusterOptions& options = {},
               std::optional<int> trials = std::nullopt, std::optional<int> nodes = std::nullopt);

}  // namespace corral
