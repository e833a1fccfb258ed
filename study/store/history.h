#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <vector>

#include "corral/run.h"
#include "study/store/timeline.h"
#include "tuning/plan/objective.h"

namespace corral::detail {

struct PastReport {
  CheckpointId position;
  Metrics metrics;
  double time = 0;
};

struct PastExploit {
  int number = 0;
  int trial = 0;
  std::int64_t iteration = 0;  ///< The trial's, when it was replaced.
  CheckpointId donor;
  Config replaced;  ///< The trial's config until then.
  Config config;
  double time = 0;
};

/// A consistent snapshot of a study's records, which may be taken while the study runs. It leaves
/// out the reports and exploits that a restore has undone. Construction throws InvalidInput.
class History {
 public:
  explicit History(const std::filesystem::path& folder);

  const StudyResult& result() const { return result_; }
  const Objective& objective() const { return objective_; }
  const Space& space() const { return space_; }
  const std::vector<PastExploit>& exploits() const { return exploits_; }
  const std::vector<PastAttempt>& attempts() const { return attempts_; }

  /// The standing of the trial's config, or null if that has no score.
  const Standing* standing_of(int trial) const { return standings_.at(trial / result_.repeats); }

  /// Whether the trial's config is on the front.
  bool is_on_front(int trial) const { return front_.contains(trial / result_.repeats); }

  /// The number of the trial's latest exploit when it earned its score, or 0 if there was none.
  int scoring_exploit(int trial) const { return scoring_exploits_.at(trial); }

  /// The config that the trial trained with after this exploit, or from its start if that is 0.
  const Config& config_of(int trial, int exploit) const;

  /// Calls `take` with each report, oldest first. There may be too many to hold in memory.
  void each_report(const std::function<void(const PastReport&)>& take);

 private:
  Database database_;
  StudyResult result_;
  Objective objective_;
  Space space_;
  std::vector<const Standing*> standings_;  ///< By config.
  std::set<int> front_;                     ///< Configs.
  std::vector<int> scoring_exploits_;
  std::vector<PastExploit> exploits_;
  std::vector<PastAttempt> attempts_;
  std::map<std::pair<int, int>, const Config*> configs_;  ///< By trial and exploit.
};

}  // namespace corral::detail
