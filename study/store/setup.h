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

/// Returns the setup as the database keeps it, and copies the files that it needs into `folder`: a
/// topology file and a pickled trainable.
Value store_setup(const Setup& setup, const std::filesystem::path& folder);

/// What `store_setup` returned, with this study, and with these devices if there are any.
Value with_changes(const Config& stored, const Study& study,
                   const std::optional<std::string>& devices);

/// The inverse of `store_setup`. A program or directory that no longer exists is looked for at the
/// same path relative to `folder`, in case the two were moved together.
Setup load_setup(const Config& stored, const std::filesystem::path& folder,
                 const Algorithms& registered);

/// The batch job in which the setup was stored, if any.
std::optional<BatchJob> job_in(const Config& stored);

/// Whether both have the same study, and the same kind of node: real, simulated, or read from a
/// topology file.
bool matches(const Setup& setup, const Config& stored);

/// The `stored` options, overridden by each option of `given` that is not at its default. How a
/// run shares its node is not stored, and is always as given.
ClusterOptions merged(ClusterOptions stored, const ClusterOptions& given);

}  // namespace corral::detail
