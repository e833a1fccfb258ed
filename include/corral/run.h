#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "corral/cluster.h"
#include "corral/result.h"

namespace corral {

struct RunOptions {
  /// The study's folder. By default, corral-runs/NAME-DATE-TIME, or NAME-job-ID in a batch job.
  std::filesystem::path out{};
  ClusterOptions cluster{};

  /// Print nothing on stderr.
  bool quiet = false;
};

/// Runs the study to its end, or until SIGINT or SIGTERM. Failed trials are in the result. Throws
/// InvalidInput or Infeasible, before anything is written, if the study cannot run.
///
/// In a batch job it uses all of the nodes, stops at the job's warning too, and carries on
/// what an earlier run of the job has left in the folder.
StudyResult run(const Study& study, const RunOptions& options = {});

struct ResumeOptions {
  /// Replaces the stored study. Its metric and mode must be the same.
  std::optional<Study> study{};

  /// Changes to that one or to the stored one, each "key=value" as for --set.
  std::vector<std::string> overrides{};

  bool retry_failed = false;

  /// What it leaves at the default is as in the study's last run.
  ClusterOptions cluster{};
  bool quiet = false;

  /// Needed if the stored study has a searcher or a policy of your own.
  Algorithms registered{};
};

/// As `run`, for the study in `folder`: unfinished trials go on from their checkpoints, and new
/// ones start until there are `trials`. Throws InvalidInput if another driver has the folder.
StudyResult resume(const std::filesystem::path& folder, const ResumeOptions& options = {});

}  // namespace corral
