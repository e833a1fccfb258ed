#pragma once

#include <filesystem>
#include <vector>

#include "study/store/database.h"
#include "study/store/driver_lock.h"
#include "study/store/setup.h"
#include "tuning/plan/plan.h"

namespace corral::detail {

/// The one writer of a study's records. Any number of readers may use `read_result` meanwhile.
class Store {
 public:
  enum class Opening : std::uint8_t { create, resume };

  /// Throws InvalidInput if the folder has a driver; or has a study to `create`, or none to
  /// `resume`.
  Store(std::filesystem::path folder, Opening opening);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  const std::filesystem::path& folder() const { return folder_; }

  // What earlier runs left.
  Records records();
  void recall_reports(Plan& plan);

  /// Marks the study as running with this setup, and with these configs for its trials.
  void begin(const Setup& setup, const Nodes& nodes, const std::vector<TrialRecord>& trials);

  /// `commit` stores all that has been added, or none of it.
  void add(const Effects& decisions, const std::vector<TrialRecord>& trials);
  void commit();
  void end(StudyState state);

 private:
  std::filesystem::path folder_;
  DriverLock lock_;
  Database database_;
  bool has_additions_ = false;
};

/// Makes it if need be. Throws InvalidInput.
std::filesystem::path made_folder(const std::filesystem::path& folder);

/// Makes all that has been committed survive a power cut. Any thread may call it.
void sync_commits(const std::filesystem::path& folder);

}  // namespace corral::detail
