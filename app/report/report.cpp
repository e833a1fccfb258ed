#include "app/report/report.h"

#include <algorithm>
#include <cmath>

#include "app/assets/assets.h"
#include "app/view/ranking_view.h"
#include "app/view/study_view.h"
#include "runtime/json.h"
#include "study/store/analysis.h"
#include "tuning/search/axes.h"

namespace corral::detail {
namespace {

using List = Value::List;
using Map = Value::Map;

/// Keeps evenly spaced points of a curve of unknown length, and its last.
class Curve {
 public:
  void add(std::int64_t iteration, double value, std::size_t most) {
    last_ = {iteration, value};
    if (seen_++ % stride_ == 0) points_.push_back(last_);
    if (points_.size() <= most) return;
    std::size_t place = 0;
    std::erase_if(points_, [&](const Point&) { return place++ % 2 == 1; });
    stride_ *= 2;
  }

  bool thinned() const { return stride_ > 1; }

  /// Iteration, value, iteration, value and so on.
  List numbers() const {
    List numbers;
    for (const auto& [iteration, value] : points_)
      numbers.insert(numbers.end(), {iteration, value});
    if (!points_.empty() && points_.back() != last_)
      numbers.insert(numbers.end(), {last_.first, last_.second});
    return numbers;
  }

 private:
  using Point = std::pair<std::int64_t, double>;

  std::vector<Point> points_;
  Point last_;
  std::size_t seen_ = 0;
  std::size_t stride_ = 1;
};

/// Each metric's curves: one for each stretch between a trial's exploits.
void add_curves(History& history, Map& study) {
  constexpr std::size_t kPointsInAll = 400'000;
  constexpr std::size_t kMostMetrics = 32;
  constexpr std::size_t kLongestCurve = 1000;
  const StudyResult& result = history.result();
  const std::size_t stretches =
      std::max<std::size_t>(result.trials.size() + history.exploits().size(), 1);
  std::map<std::string, std::map<std::pair<int, int>, Curve>> curves{{result.metric, {}}};
  List scored_at(result.trials.size());
  bool thinned = false;
  Curve records;  // By the millisecond.
  double least_cost = HUGE_VAL;
  history.each_report([&](const PastReport& report) {
    const CheckpointId& at = report.position;
    for (const auto& [name, value] : report.metrics) {
      if (curves.size() == kMostMetrics && !curves.contains(name)) continue;
      const std::size_t most =
          std::clamp<std::size_t>(kPointsInAll / stretches / curves.size(), 8, kLongestCurve);
      Curve& curve = curves[name][{at.trial, at.exploit}];
      curve.add(at.iteration, value, most);
      thinned = thinned || curve.thinned();
      if (name != result.metric) continue;
      const TrialResult& trial = result.trials.at(at.trial);
      if (value == trial.score || history.objective().mean_of_last > 1)
        scored_at[at.trial] = report.time;
      if (trial.state == TrialState::failed || !trial.feasible ||
          cost_of(value, result.mode) >= least_cost)
        continue;
      least_cost = cost_of(value, result.mode);
      records.add(std::llround(report.time * 1000), value, kLongestCurve);
    }
  });
  List metrics;
  for (const auto& [name, by_stretch] : curves) {
    List lines;
    for (const auto& [stretch, curve] : by_stretch)
      lines.emplace_back(
          Map{{"trial", stretch.first}, {"origin", stretch.second}, {"points", curve.numbers()}});
    metrics.emplace_back(Map{{"name", name}, {"lines", std::move(lines)}});
  }
  study.insert({{"curves", std::move(metrics)},
                {"thinned", thinned},
                {"records", records.numbers()},
                {"scored_at", std::move(scored_at)}});
}

/// A column for each parameter that varies, with each trial's value when it earned its score.
List parameters_of(const History& history) {
  const std::vector<TrialResult>& trials = history.result().trials;
  std::map<std::string, List> columns;
  for (const TrialResult& trial : trials) {
    for (auto& [name, value] :
         history.config_of(trial.id, history.scoring_exploit(trial.id)).flattened())
      columns.try_emplace(name, trials.size()).first->second[trial.id] = std::move(value);
  }
  List parameters;
  for (auto& [name, values] : columns) {
    const auto found = history.space().find(name);
    const Domain domain = found == history.space().end() ? Domain() : found->second.domain;
    if (is_constant(domain) && std::ranges::count(values, values[0]) == std::ssize(values))
      continue;
    const auto* integers = std::get_if<IntRange>(&domain);
    const bool log =
        std::holds_alternative<LogUniform>(domain) || (integers != nullptr && integers->log);
    parameters.emplace_back(Map{{"name", name}, {"log", log}, {"values", std::move(values)}});
  }
  return parameters;
}

void add_lineage(const History& history, Map& study) {
  List exploits;
  for (const PastExploit& exploit : history.exploits()) {
    exploits.emplace_back(Map{{"number", exploit.number},
                              {"trial", exploit.trial},
                              {"iteration", exploit.iteration},
                              {"donor", exploit.donor.trial},
                              {"donor_origin", exploit.donor.exploit},
                              {"donor_iteration", exploit.donor.iteration},
                              {"config", exploit.config.to_string()}});
  }
  const std::optional<BestTrial>& best = history.result().best;
  study.insert({{"exploits", std::move(exploits)},
                {"best_origin", best ? history.scoring_exploit(best->id) : 0}});
}

void add_findings(const History& history, Map& study) {
  const Importance importance = importance_in(history);
  List ranking;
  for (const Standing& standing : history.result().ranking) {
    ranking.emplace_back(Map{{"id", standing.trial},
                             {"value", standing.value},
                             {"values", map_of(standing.values)},
                             {"feasible", standing.feasible}});
  }
  study.insert({{"importance", map_of(importance.shares)},
                {"why_no_importance", importance.why_unknown},
                {"edges", list_of(notes_on_edges(history))},
                {"why_no_best", history.result().best ? "" : format_best(history.result())},
                {"ranking", std::move(ranking)}});
}

}  // namespace

std::string format_report(History& history) {
  Value status = status_json(history.result());
  Map& study = std::get<Map>(status.variant());
  List attempts;
  for (const PastAttempt& attempt : history.attempts()) {
    attempts.emplace_back(Map{{"trial", attempt.trial},
                              {"node", attempt.node},
                              {"gpus", list_of(attempt.gpus)},
                              {"gpu_share", attempt.gpu_share},
                              {"began", attempt.began},
                              {"ended", attempt.ended}});
  }
  study.insert({{"attempts", std::move(attempts)},
                {"parameters", parameters_of(history)},
                {"written", wall_time()}});
  add_curves(history, study);
  add_lineage(history, study);
  add_findings(history, study);

  const std::size_t mark = kReportPage.find(kDataMark);
  std::string page(kReportPage.substr(0, mark));
  // Only "<" could end the script element, and in JSON it can stand only within a string.
  for (const char letter : to_json(status)) {
    if (letter == '<') {
      page += "\\u003c";
    } else {
      page += letter;
    }
  }
  return page.append(kReportPage.substr(mark + kDataMark.size()));
}

}  // namespace corral::detail
