#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "study/store/checkpoint_files.h"
#include "study/store/database.h"
#include "study/store/record_store.h"
#include "study/store/setup.h"

namespace corral::detail {

/// The one writer of a study's records. Any number of readers may use `read_result` meanwhile.
class Store final : public RecordStore {
 public:
  enum class Opening : std::uint8_t { create, resume };

  /// Throws InvalidInput if the folder has a driver; or has a study to `create`, or none to
  /// `resume`.
  Store(const std::filesystem::path& folder, Opening opening);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store() override;

  StudyFolder& folder() { return folder_; }

  /// Call it after `begin`.
  StudyIdentity identity();

  /// What earlier runs have left.
  Records records();

  /// Whether there is a study to resume: an earlier run's, or this one's once it has begun.
  bool holds_a_study() const { return holds_a_study_; }

  /// Marks the study as running with this setup, and with these configs for its trials.
  void begin(const Setup& setup, const Nodes& nodes, const std::vector<TrialRecord>& trials);

  void each_report(const std::function<void(const ReportRecord&)>& take) override;
  void add(const Effects& effects, const std::vector<TrialRecord>& trials) override;
  void commit() override;
  void end(StudyState state) override;

 private:
  void store_steering(const Steering& steering);

  StudyFolder folder_;
  Database database_;
  bool holds_a_study_;
  bool has_additions_ = false;
  std::map<int, TrialRecord> changed_;  ///< Each is written once, however often it has changed.
};

/// Makes it if need be. Throws InvalidInput.
std::filesystem::path made_folder(const std::filesystem::path& folder);

/// Makes all that has been committed survive a power cut. Any thread may call it.
void sync_commits(const std::filesystem::path& folder);

}  // namespace corral::detail
