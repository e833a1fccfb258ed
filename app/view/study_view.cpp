#include "app/view/study_view.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "app/view/ranking_view.h"
#include "app/view/table.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "study/run/diagnosis.h"
#include "study/run/run_study.h"
#include "study/store/layout.h"
#include "tuning/plan/early_failures.h"

namespace corral::detail {
namespace {

constexpr std::size_t kLeaders = 10;

Value trial_json(const StudyResult& result, const TrialResult& trial) {
  Value::Map fields{{"id", trial.id},
                    {"state", std::string(to_string(trial.state))},
                    {"config", trial.config.entries()},
                    {"metrics", map_of(trial.metrics)},
                    {"score", trial.score ? Value(*trial.score) : Value()},
                    {"iterations", trial.iterations},
                    {"attempts", trial.attempts},
                    {"node", trial.node.empty() ? Value() : trial.node},
                    {"gpus", list_of(trial.gpus)},
                    {"waiting_for", trial.waiting_for.empty() ? Value() : trial.waiting_for},
                    {"error", trial.error ? Value(*trial.error) : Value()},
                    {"out_of_memory", trial.out_of_memory},
                    {"checkpoint", trial.checkpoint.empty() ? Value() : trial.checkpoint.string()}};
  if (!result.secondary_objectives.empty() || !result.constraints.empty())
    fields.insert({{"values", map_of(trial.values)}, {"feasible", trial.feasible}});
  return fields;
}

/// Whether the trial has a score, but is out of the running.
bool misses_constraints(const TrialResult& trial) { return trial.score && !trial.feasible; }

/// `trials` are some of the result's.
std::string format_trials(const StudyResult& result, const std::vector<TrialResult>& trials) {
  const ConfigLabels labels(trials);
  std::vector<std::string> others = other_metrics_of(result);
  std::erase(others, result.metric);
  std::vector<TableRow> rows{{"trial", "state", "node", "gpus", "iterations", result.metric}};
  rows[0].insert(rows[0].end(), others.begin(), others.end());
  rows[0].insert(rows[0].end(), {"constraints", "config"});
  for (const TrialResult& trial : trials) {
    TableRow& row = rows.emplace_back(
        TableRow{std::to_string(trial.id), std::string(to_string(trial.state)), trial.node,
                 trial.gpus.empty() ? "-" : join(trial.gpus), std::to_string(trial.iterations),
                 trial.score ? fmt::format("{:.4g}", *trial.score)
                             : value_cell(trial.metrics, result.metric)});
    for (const std::string& name : others) row.push_back(value_cell(trial.values, name));
    row.insert(row.end(), {misses_constraints(trial) ? "not met" : "", labels.of(trial.config)});
  }
  drop_if_blank(rows, "node");
  drop_if_blank(rows, "constraints");
  return format_table(std::move(rows));
}

std::string heading_of(const StudyResult& result) {
  return fmt::format("{}{}{}\n", result.name,
                     result.simulated ? " (simulated node: trained on the CPU)" : "",
                     result.state == StudyState::running ? ", running" : "");
}

/// All of a few trials, by number; or the best of many, by score.
std::string format_leaders(const StudyResult& result) {
  constexpr std::size_t kFew = 16;
  if (result.trials.size() <= kFew) return format_trials(result, result.trials);
  std::vector<TrialResult> leaders(kLeaders);
  const auto rank = [&](const TrialResult& trial) {
    return std::tuple(trial.state == TrialState::failed, !trial.feasible,
                      cost_of(trial.score.value_or(NAN), result.mode), trial.id);
  };
  std::ranges::partial_sort_copy(result.trials, leaders, {}, rank, rank);
  return format_trials(result, leaders) +
         fmt::format("and {} more, which 'corral status' lists\n", result.trials.size() - kLeaders);
}

std::string format_failures(const StudyResult& result) {
  constexpr std::size_t kMostNamed = 8;
  std::map<std::string, std::vector<int>> by_cause;
  for (const TrialResult& trial : result.trials) {
    if (trial.error) by_cause[failure_pattern(*trial.error, trial.config)].push_back(trial.id);
  }
  std::vector<std::vector<int>> groups;
  for (auto& entry : by_cause) groups.push_back(std::move(entry.second));
  std::ranges::sort(groups, {},
                    [](const auto& ids) { return std::pair(-std::ssize(ids), ids[0]); });
  std::string text;
  for (std::vector<int>& ids : std::span(groups).first(std::min(groups.size(), kMostNamed))) {
    const std::size_t count = ids.size();
    ids.resize(std::min(count, kMostNamed));
    const std::string who = count == 1 ? fmt::format("trial {}", ids[0])
                                       : fmt::format("{} trials ({}{})", count, join(ids, ", "),
                                                     count > kMostNamed ? ", ..." : "");
    text += fmt::format("{} failed: {}\n  logs: {}\n", who,
                        gist_of(result.trials[ids[0]].error.value_or("")),
                        trial_folder(result.folder, ids[0]).string());
  }
  if (groups.size() > kMostNamed)
    text += fmt::format("and others, from {} more causes\n", groups.size() - kMostNamed);
  return text;
}

std::string format_ending(const StudyResult& result, std::size_t most_standings) {
  std::string text;
  if (const GpuTime& time = result.gpu_time; time.held > 0) {
    text += fmt::format(
        "{}GPU time in training steps: {:.0f}% of the trials', {:.0f}% of all available\n",
        result.simulated ? "Simulated " : "", 100 * time.in_steps / time.held,
        100 * time.in_steps / time.available);
  }
  if (result.state > StudyState::finished) text += how_it_ended(result.state, result.folder) + "\n";
  return text + format_standings(result, most_standings) + "\n" + format_best(result);
}

}  // namespace

std::string gist_of(std::string_view error) {
  std::string headline(split(trim(error), '\n')[0]);
  // After a bare exit status, it is the end of the quoted log that tells the cause.
  const std::size_t quote = error.rfind(kLogQuote);
  if (quote == std::string_view::npos || !mentions(headline, {"exited with"})) return headline;
  return fmt::format("{} ({})", headline,
                     trim(split(error.substr(quote + kLogQuote.size()), '\n')[0]));
}

std::string format_status(const StudyResult& result, const std::vector<std::string>& notes) {
  std::string text = heading_of(result) + format_trials(result, result.trials);
  for (const TrialResult& trial : result.trials) {
    if (!trial.waiting_for.empty())
      text += fmt::format("trial {} {}\n", trial.id, trial.waiting_for);
    if (trial.error)
      text += fmt::format("trial {} failed: {}\n  logs: {}\n", trial.id, *trial.error,
                          trial_folder(result.folder, trial.id).string());
  }
  for (const std::string& note : notes) text += note + "\n";
  return printable(text + format_ending(result, SIZE_MAX));
}

std::string format_summary(const StudyResult& result) {
  return printable(heading_of(result) + format_leaders(result) + format_failures(result) +
                   format_ending(result, kLeaders));
}

std::string how_it_ended(StudyState state, const std::filesystem::path& folder) {
  const std::string line = resume_line(folder);
  switch (state) {
    case StudyState::exhausted:
      return "The space is exhausted: every config has been tried, so the study ends with fewer "
             "trials than asked for.";
    case StudyState::gave_up:
      return fmt::format(
          "The study gave up, as its first trials all failed alike or reported nothing. A trial "
          "that reported nothing counts as completed, and is not run again. Once the cause is "
          "mended: {} --retry-failed",
          line);
    case StudyState::timed_out:
      return "The study reached its time limit. To carry on: " + line;
    case StudyState::died:
      return "The study's driver was killed, or could not go on. To carry on: " + line;
    default:
      return "The study was interrupted. To carry on: " + line;
  }
}

Value status_json(const StudyResult& result) {
  Value::List trials;
  for (const TrialResult& trial : result.trials) trials.push_back(trial_json(result, trial));
  Value::Map fields{{"name", result.name},
                    {"folder", result.folder.string()},
                    {"metric", result.metric},
                    {"mode", result.mode == Mode::min ? "min" : "max"},
                    {"simulated", result.simulated},
                    {"state", std::string(to_string(result.state))},
                    {"best", best_json(result)},
                    {"trials", trials},
                    {"gpu_seconds", Value::Map{{"in_steps", result.gpu_time.in_steps},
                                               {"held", result.gpu_time.held},
                                               {"available", result.gpu_time.available}}}};
  fields.merge(ranking_json(result));
  return fields;
}

}  // namespace corral::detail
