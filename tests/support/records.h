#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "corral/config.h"

namespace corral::test {

struct CloneRecord {
  int donor = 0;
  std::int64_t donor_iteration = 0;
  Config donor_config;
  Config config;
};

struct StoredReport {
  int trial = 0;
  std::int64_t iteration = 0;
  Config metrics;
  bool superseded = false;
  std::optional<CloneRecord> after_clone;  ///< Set on a trial's first report after an exploit.
};

/// Every report in a study's database, in order.
std::vector<StoredReport> reports_of(const std::filesystem::path& study);

/// Checks, by the "before" and "after" fingerprints that each report carries, that every clone
/// began with its donor's state and iteration and with the mutated "lr", and that every other
/// iteration began where the trial's last one ended. Returns the number of clones.
int expect_unbroken_lineage(const std::vector<StoredReport>& reports);

}  // namespace corral::test
