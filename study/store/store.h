#pragma once

#include <filesystem>
#include <vector>

#include "corral/scheduler/plan.h"
#include "corral/study/store/database.h"
#include "corral/study/study.h"

namespace corral::detail {

TrialResult result_of(const TrialRecord& trial);

/// Writes a study's records. Any number of readers may use `read_result` meanwhile.
class Store {
 public:
  static constexpr int kFormatVersion = 1;

  /// Creates the folder and the database. Throws InvalidInput if the folder already has a study.
  Store(const std::filesystem::path& folder, const Study& study, bool simulated);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  /// All of it or none.
  void commit(const Decisions& decisions, const std::vector<TrialRecord>& trials);
  void mark_interrupted();

 private:
  void put(const TrialRecord& trial);

  Database database_;
};

}  // namespace corral::detail
