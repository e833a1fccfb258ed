#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "corral/cluster.h"
#include "corral/result.h"

namespace corral {

/// Where a study runs and is stored. `cluster` chooses the node and its GPUs.
struct RunOptions {
  /// The study's folder. By default, corral-runs/NAME-DATE-TIME, or NAME-job-ID in a batch job.
  std::filesystem::path out{};
  ClusterOptions cluster{};

  /// Print nothing on stderr.
  bool quiet = false;
};

/// Runs the study, and blocks until its end or until SIGINT or SIGTERM, which it handles meanwhile.
/// The program must have called `init`. Failed trials are in the result, and are not thrown. Throws
/// InvalidInput or Infeasible, before anything is written, if the study cannot run, and Error if
/// the run cannot go on, as when the disk is full.
///
/// In a batch job it uses all of the nodes, stops at the job's warning too, and carries on
/// what an earlier run of the job has left in the folder.
StudyResult run(const Study& study, const RunOptions& options = {});

/// What to change when a study is resumed. By default, nothing.
struct ResumeOptions {
  /// Replaces the stored study. Its objectives, `repeats` and `mean_of_last` must stay the same.
  std::optional<Study> study{};

  /// Changes to `study`, or else to the stored study. Each is "key=value", as for --set.
  std::vector<std::string> overrides{};

  /// Also run the failed trials again.
  bool retry_failed = false;

  /// Options that are left at their defaults keep their values from the study's last run.
  ClusterOptions cluster{};
  bool quiet = false;

  /// Needed if the stored study has a searcher or a policy of your own.
  Algorithms registered{};

  /// Carry this many of the best configs on from their checkpoints, although they have finished.
  /// They train until a stop rule is met or their trainable ends, and no policy stops them.
  int extend = 0;
};

/// Like `run`, for the study in `folder`: unfinished trials go on from their checkpoints, and new
/// ones start until there are `trials`. Throws InvalidInput if the folder holds no study, or if
/// another driver is running it.
StudyResult resume(const std::filesystem::path& folder, const ResumeOptions& options = {});

/// What to change in a study that is running.
struct SteerOptions {
  /// The GPUs that it may use from now on, as in ClusterOptions.
  std::optional<std::string> devices{};

  /// Changes to its limits. Each is "key=value", as for --set.
  std::vector<std::string> overrides{};

  /// Configs to try next. Parameters that one leaves out are drawn. `trials` is raised if too few
  /// are left for them.
  std::vector<Config> add{};
};

/// Has the driver of the study in `folder` make the changes, and waits until it has stored them.
/// Returns a line for each change. Throws InvalidInput or Infeasible if the driver refuses them, or
/// if the study is not running; nothing has changed then.
std::vector<std::string> steer(const std::filesystem::path& folder, const SteerOptions& options);

}  // namespace corral
