#pragma once

#include <filesystem>

#include "actors/job.h"
#include "corral/run.h"

namespace corral::detail {

/// What a study was last run with.
struct Setup {
  Study study;
  ClusterOptions cluster;
  std::filesystem::path driver;  ///< The program that ran it.
};

/// The form that the store keeps. A topology file and a pickled trainable are copied into `folder`.
Value remember(const Setup& setup, const std::filesystem::path& folder);

/// The inverse. A program or directory that is gone is looked for beside `folder`, in case they
/// were moved together.
Setup recall(const Config& stored, const std::filesystem::path& folder,
             const Algorithms& registered);

/// The batch job that it was remembered in, if any.
std::optional<BatchJob> job_in(const Config& stored);

/// Whether it is the same study, on the same kind of node: real, simulated or played.
bool matches(const Setup& setup, const Config& stored);

/// The `stored` options, with those that `given` does not leave at their default.
ClusterOptions merged(ClusterOptions stored, const ClusterOptions& given);

}  // namespace corral::detail
