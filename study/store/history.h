#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "corral/run.h"
#include "study/store/timeline.h"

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

/// All that a study's folder tells, as of one moment, even while the study runs. It leaves out what
/// a restore has undone. Construction throws InvalidInput.
class History {
 public:
  explicit History(const std::filesystem::path& folder);

  const StudyResult& result() const { return result_; }
  const Space& space() const { return space_; }
  const std::vector<PastExploit>& exploits() const { return exploits_; }
  const std::vector<PastAttempt>& attempts() const { return attempts_; }

  /// The exploit that began the stretch in which the trial earned its score, or 0.
  int scoring_exploit(int trial) const { return scoring_exploits_.at(trial); }

  /// What the trial trained with from exploit `origin`, or from its start if that is 0.
  const Config& config_of(int trial, int origin) const;

  /// In the order in which they came. They may be too many to hold.
  void each_report(const std::function<void(const PastReport&)>& take);

 private:
  Database database_;
  StudyResult result_;
  Space space_;
  std::vector<int> scoring_exploits_;
  std::vector<PastExploit> exploits_;
  std::vector<PastAttempt> attempts_;
  std::map<std::pair<int, int>, const Config*> configs_;
};

}  // namespace corral::detail
