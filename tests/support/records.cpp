#include "support/records.h"

#include <algorithm>
#include <map>

#include <gtest/gtest.h>

#include "study/store/rows.h"

namespace corral::test {
namespace {

using namespace detail;

void expect_follows(const StoredReport& report, const StoredReport& earlier) {
  EXPECT_EQ(report.iteration, earlier.iteration + 1) << "trial " << report.trial;
  EXPECT_EQ(report.metrics.get<double>("before"), earlier.metrics.get<double>("after"))
      << "trial " << report.trial << ", iteration " << report.iteration;
}

}  // namespace

std::vector<StoredReport> reports_of(const std::filesystem::path& study) {
  Database database(study / "study.db", Database::Access::read);
  std::map<int, CloneRecord> fresh_clones;
  std::vector<StoredReport> reports;
  database.each(
      "SELECT time, trial, iteration, metrics, superseded, NULL AS donor, NULL AS donor_config "
      "FROM reports "
      "UNION ALL SELECT time, trial, donor_iteration, config, 0, donor, donor_config FROM exploits "
      "WHERE NOT superseded ORDER BY 1",
      {}, [&](const Config& row) {
        StoredReport report{row.get<int>("trial"), row.get<int>("iteration"),
                            json_in(row, "metrics"), row.get<int>("superseded") != 0};
        if (row.get<Value>("donor") != Value()) {
          fresh_clones[report.trial] = {row.get<int>("donor"), report.iteration,
                                        json_in(row, "donor_config"), report.metrics};
          return;
        }
        if (!report.superseded && fresh_clones.contains(report.trial))
          report.after_clone = fresh_clones.extract(report.trial).mapped();
        reports.push_back(report);
      });
  return reports;
}

int expect_unbroken_lineage(const std::vector<StoredReport>& reports) {
  int clones = 0;
  std::map<int, const StoredReport*> latest;
  for (const StoredReport& report : reports) {
    if (report.superseded) continue;
    if (const auto& clone = report.after_clone) {
      ++clones;
      // A donor that was itself a clone may have passed that iteration twice; its config tells
      // which.
      const auto earned = std::ranges::find_if(reports, [&](const StoredReport& other) {
        return other.trial == clone->donor && other.iteration == clone->donor_iteration &&
               other.metrics.get<double>("lr") == clone->donor_config.get<double>("lr") &&
               other.metrics.get<double>("after") == report.metrics.get<double>("before");
      });
      EXPECT_NE(earned, reports.end())
          << "trial " << report.trial << " does not have the state of trial " << clone->donor;
      EXPECT_EQ(report.iteration, clone->donor_iteration + 1);
      EXPECT_EQ(report.metrics.get<double>("lr"), clone->config.get<double>("lr"));
    } else if (latest.contains(report.trial)) {
      expect_follows(report, *latest[report.trial]);
      EXPECT_EQ(report.metrics.get<double>("lr"), latest[report.trial]->metrics.get<double>("lr"));
    }
    latest[report.trial] = &report;
  }
  return clones;
}

}  // namespace corral::test
