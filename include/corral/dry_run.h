#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "corral/cluster.h"
#include "corral/study.h"

namespace corral {

struct PlannedRank {
  std::optional<int> ordinal;  ///< Its CUDA device. Nothing without GPUs.
  std::vector<int> cpus;       ///< Those that it is bound to. Empty if it is not.
  int threads = 1;             ///< 0 if corral sets no limit.
};

struct PlannedTrial {
  int trial = 0;
  Config config;
  std::vector<int> gpus;  ///< As nvidia-smi numbers them, in the order of their ordinals.
  std::string link;       ///< The weakest between two of them. Empty for fewer than two.
  std::vector<int> numa;  ///< The NUMA nodes that they are on, as far as known.
  std::vector<PlannedRank> ranks;
  std::map<std::string, std::string> env;  ///< What every rank gets on top of this process's.
  std::vector<std::string> command{};      ///< A command trial's, with its parameters filled in.
  std::string node{};                      ///< One of DryRun's `nodes`, if it has any.
};

struct PlannedNode {
  std::string name;
  std::vector<int> idle_gpus;
};

struct DryRun {
  bool simulated = false;
  std::vector<PlannedTrial> placements;  ///< The trials that would start at once.
  std::string waiting_for;               ///< What the next trial would wait for, if there is one.
  std::vector<int> idle_gpus;            ///< Of one node after another.
  std::vector<std::string> warnings;
  std::vector<PlannedNode> nodes{};  ///< Empty for this machine alone.
};

/// Places a study's first trials with the very code that a run uses, and trains and writes nothing.
/// Starts the program for a moment to check the trainable. Throws as `run` would.
///
/// `nodes` previews a batch job of that many nodes, each like the one that `options` gives.
DryRun dry_run(const Study& study, const ClusterOptions& options = {},
               std::optional<int> nodes = std::nullopt);

/// The same for `trials` requests with no study: by default, for as many as fit.
DryRun dry_run(const Resources& request, const ClusterOptions& options = {},
               std::optional<int> trials = std::nullopt, std::optional<int> nodes = std::nullopt);

}  // namespace corral
