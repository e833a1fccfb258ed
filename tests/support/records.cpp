#include "support/records.h"

#include <algorithm>
#include <map>

#include <gtest/gtest.h>

#include "corral/study/json.h"
#include "corral/study/store/database.h"

namespace corral::test {
namespace {

using namespace detail;

std::int64_t number_in(const Value& cell) { return std::get<std::int64_t>(cell.variant()); }

Config config_in(const Value& cell) {
  return Config(std::get<Value::Map>(from_json(std::get<std::string>(cell.variant())).variant()));
}

void expect_follows(const Report& report, const Report& earlier) {
  EXPECT_EQ(report.iteration, earlier.iteration + 1) << "trial " << report.trial;
  EXPECT_EQ(report.metrics.get<double>("before"), earlier.metrics.get<double>("after"))
      << "trial " << report.trial << ", iteration " << report.iteration;
}

}  // namespace

std::vector<Report> reports_of(const std::filesystem::path& study) {
  Database database(study / "study.db", Database::Access::read);
  std::map<int, CloneRecord> fresh_clones;
  std::vector<Report> reports;
  for (const Database::Row& row :
       database.run("SELECT time, trial, iteration, metrics, NULL, NULL FROM reports UNION ALL "
                    "SELECT time, trial, donor_iteration, config, donor, donor_config FROM "
                    "exploits ORDER BY 1")) {
    const auto trial = static_cast<int>(number_in(row[1]));
    if (row[4] != Value()) {
      fresh_clones[trial] = {static_cast<int>(number_in(row[4])), number_in(row[2]),
                             config_in(row[5]), config_in(row[3])};
      continue;
    }
    const auto clone = fresh_clones.extract(trial);
    reports.push_back({trial, number_in(row[2]), config_in(row[3]),
                       clone ? std::optional(clone.mapped()) : std::nullopt});
  }
  return reports;
}

int expect_unbroken_lineage(const std::vector<Report>& reports) {
  int clones = 0;
  std::map<int, const Report*> latest;
  for (const Report& report : reports) {
    if (const auto& clone = report.after_clone) {
      ++clones;
      // A donor that was itself a clone may have passed that iteration twice; its config tells
      // which.
      const auto earned = std::ranges::find_if(reports, [&](const Report& other) {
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
