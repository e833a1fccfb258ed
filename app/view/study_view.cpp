#include "app/view/study_view.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/core.h>

#include "app/view/table.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "study/run/diagnosis.h"
#include "study/run/run_study.h"
#include "study/spec/algorithm_settings.h"
#include "study/store/layout.h"
#include "tuning/plan/early_failures.h"

namespace corral::detail {
namespace {

std::string why_no_best(const StudyResult& result) {
  std::set<std::string> reported;
  for (const TrialResult& trial : result.trials) {
    for (const auto& entry : trial.metrics) reported.insert(entry.first);
  }
  if (reported.empty()) return "no trial has reported anything";
  if (reported.contains(result.metric))
    return fmt::format("no trial that has not failed has a finite '{}'", result.metric);
  return fmt::format("the metric '{}' is not in any trial's latest report; they have: {}",
                     result.metric, join(std::vector(reported.begin(), reported.end())));
}

/// "lr=0.01 momentum=0.9", without the constants that all of several trials share.
std::string distinguishing_part(const Config& config, const std::set<std::string>& varied) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : config.flattened()) {
    if (varied.empty() || varied.contains(key)) parts.push_back(key + "=" + value.to_string());
  }
  return join(parts, " ");
}

std::string format_schedule(const std::vector<Stretch>& schedule) {
  std::set<std::string> varied;
  for (const Stretch& stretch : schedule) {
    for (std::string& key : changed_keys(schedule[0].config, stretch.config))
      varied.insert(std::move(key));
  }
  std::vector<TableRow> rows{{"", "from iteration", "trial", "config"}};
  for (const Stretch& stretch : schedule)
    rows.push_back({"", std::to_string(stretch.iteration), std::to_string(stretch.trial),
                    distinguishing_part(stretch.config, varied)});
  return "Its schedule, which 'corral replay' trains again:\n" + format_table(std::move(rows));
}

Value trial_json(const TrialResult& trial) {
  return Value::Map{{"id", trial.id},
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
}

std::string format_trials(const std::vector<TrialResult>& trials, const std::string& metric) {
  std::set<std::string> varied;
  for (const TrialResult& trial : trials) {
    for (std::string& key : changed_keys(trials[0].config, trial.config))
      varied.insert(std::move(key));
  }
  std::vector<TableRow> rows{{"trial", "state", "node", "gpus", "iterations", metric, "config"}};
  for (const TrialResult& trial : trials) {
    const auto latest = trial.metrics.find(metric);
    const std::optional<double> score =
        trial.score || latest == trial.metrics.end() ? trial.score : latest->second;
    rows.push_back({std::to_string(trial.id), std::string(to_string(trial.state)), trial.node,
                    trial.gpus.empty() ? "-" : join(trial.gpus), std::to_string(trial.iterations),
                    score ? fmt::format("{:.4g}", *score) : "-",
                    distinguishing_part(trial.config, varied)});
  }
  drop_if_blank(rows, "node");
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
  constexpr std::size_t kLeaders = 10;
  if (result.trials.size() <= kFew) return format_trials(result.trials, result.metric);
  std::vector<TrialResult> leaders(kLeaders);
  const auto rank = [&](const TrialResult& trial) {
    return std::tuple(trial.state == TrialState::failed,
                      cost_of(trial.score.value_or(NAN), result.mode), trial.id);
  };
  std::ranges::partial_sort_copy(result.trials, leaders, {}, rank, rank);
  return format_trials(leaders, result.metric) +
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

std::string format_ending(const StudyResult& result) {
  std::string text;
  if (const GpuTime& time = result.gpu_time; time.held > 0) {
    text += fmt::format(
        "{}GPU time in training steps: {:.0f}% of the trials', {:.0f}% of all available\n",
        result.simulated ? "Simulated " : "", 100 * time.in_steps / time.held,
        100 * time.in_steps / time.available);
  }
  if (result.state > StudyState::finished) text += how_it_ended(result.state, result.folder) + "\n";
  return text + "\n" + format_best(result);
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
  std::string text = heading_of(result) + format_trials(result.trials, result.metric);
  for (const TrialResult& trial : result.trials) {
    if (!trial.waiting_for.empty())
      text += fmt::format("trial {} {}\n", trial.id, trial.waiting_for);
    if (trial.error)
      text += fmt::format("trial {} failed: {}\n  logs: {}\n", trial.id, *trial.error,
                          trial_folder(result.folder, trial.id).string());
  }
  for (const std::string& note : notes) text += note + "\n";
  return printable(text + format_ending(result));
}

std::string format_summary(const StudyResult& result) {
  return printable(heading_of(result) + format_leaders(result) + format_failures(result) +
                   format_ending(result));
}

std::string format_best(const StudyResult& result) {
  if (!result.best) return printable("There is no best trial: " + why_no_best(result) + "\n");
  const BestTrial& best = *result.best;
  std::string text =
      fmt::format("Best: trial {}, {} {:.6g} at iteration {}{}\n", best.id, result.metric,
                  best.value, best.iteration, result.simulated ? " (simulated node)" : "");
  for (const auto& [key, value] : best.config.flattened())
    text += fmt::format("  {}: {}\n", key, to_json(value));
  if (best.schedule.size() > 1) text += format_schedule(best.schedule);
  if (!best.checkpoint.empty()) text += fmt::format("Checkpoint: {}\n", best.checkpoint.string());
  return printable(text);
}

std::string how_it_ended(StudyState state, const std::filesystem::path& folder) {
  const std::string line = resume_line(folder);
  switch (state) {
    case StudyState::exhausted:
      return "The space is exhausted: every config has been tried, so the study ends with fewer "
             "trials than asked for.";
    case StudyState::gave_up:
      return fmt::format(
          "The study gave up, as its first trials all failed alike or reported nothing. Once the "
          "cause is mended: {} "
          "--retry-failed",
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
  for (const TrialResult& trial : result.trials) trials.push_back(trial_json(trial));
  return Value::Map{{"name", result.name},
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
}

Value best_json(const StudyResult& result) {
  if (!result.best) return {};
  const BestTrial& best = *result.best;
  return Value::Map{{"id", best.id},
                    {"config", best.config.entries()},
                    {"value", best.value},
                    {"iteration", best.iteration},
                    {"schedule", settings_of(best.schedule)},
                    {"checkpoint", best.checkpoint.empty() ? Value() : best.checkpoint.string()}};
}

}  // namespace corral::detail
