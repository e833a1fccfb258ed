#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "corral/result.h"

/// What a study has found, for people and as JSON: its best configs, its front, and which
/// parameters mattered.

namespace corral::detail {

/// The best trial, or why there is none.
std::string format_best(const StudyResult& result);

/// One line for each of the best configs.
std::string format_top(const StudyResult& result, const std::vector<BestTrial>& best);

/// The front of a study with several objectives, or the means of one with repeats, cut to `most`
/// rows. Empty for other studies.
std::string format_standings(const StudyResult& result, std::size_t most);

std::string format_importance(const std::map<std::string, double>& shares);

/// A table's cell for one of the values, or a dash.
std::string value_cell(const Metrics& values, const std::string& name);

/// The secondary objectives, and the other constrained metrics.
std::vector<std::string> other_metrics_of(const StudyResult& result);

/// The objectives and constrained metrics that no trial has reported.
std::vector<std::string> unreported_metrics(const StudyResult& result);

/// The parts of a config that tell it from the others, as in "lr=0.01 momentum=0.9".
class ConfigLabels {
 public:
  /// Each of `items` has a `config`.
  explicit ConfigLabels(const auto& items) {
    for (const auto& item : items) add_differences(items[0].config, item.config);
  }

  std::string of(const Config& config) const;

 private:
  void add_differences(const Config& one, const Config& other);

  std::set<std::string> varied_;
};

Value best_json(const StudyResult& result);
Value top_json(const StudyResult& result, const std::vector<BestTrial>& best);

/// The fields of `status --json` for several objectives, constraints and repeats. A study has only
/// those that it uses.
Value::Map ranking_json(const StudyResult& result);

}  // namespace corral::detail
