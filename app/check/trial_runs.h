#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "app/check/comparison.h"
#include "corral/run.h"
#include "runtime/files.h"
#include "study/store/store.h"

namespace corral::detail {

/// What one run of the checked trial gave.
struct TrialRun {
  Curve curve;
  std::optional<std::string> error;
  bool out_of_memory = false;
  bool saved_state = false;  ///< Whether the checkpoint that it was restored from held anything.
};

/// Runs a study's first trial again and again, each time as a study of its own in a temporary
/// folder. So every run has the same trial id and seed, and takes the path that a real trial takes.
/// A signal or the batch job's warning ends a run with Interrupted. Its ranks then save nothing.
class TrialRuns {
 public:
  /// No run goes beyond `iterations`. The study must be valid. Throws InvalidInput or Infeasible
  /// if it cannot run.
  TrialRuns(const Study& study, std::int64_t iterations, const ClusterOptions& cluster, bool quiet);

  TrialRun unbroken(const Config& config);

  /// Stops after iteration `after`, and goes on from the checkpoint on disk, in fresh processes.
  TrialRun restored(const Config& config, std::int64_t after);

  /// After iteration `after` it is restored as PBT restores a clone, with the config `mutated`.
  TrialRun cloned(const Config& config, std::int64_t after, const Config& mutated);

  /// Tells the user what is being done, unless it is quiet.
  void announce(const std::string& activity) const;

  /// What the ranks and the driver have warned of so far, each once.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  Study following(std::vector<Stretch> schedule) const;
  std::filesystem::path empty_folder() const;
  void run_to_end(const Study& study, Store& store, Records earlier = {});
  TrialRun run_anew(const Study& study, const std::filesystem::path& folder);

  Study study_;
  ClusterOptions cluster_options_;
  bool quiet_;
  PrivateFolder folder_;
  Cluster cluster_;  ///< After the folder, so that no process is left when that is removed.
  std::vector<std::string> warnings_;
};

}  // namespace corral::detail
