#include "corral/study/view/study_view.h"

#include <set>

#include <fmt/core.h>

#include "corral/runtime/text.h"
#include "corral/study/file/algorithm_settings.h"
#include "corral/study/json.h"
#include "corral/study/store/layout.h"
#include "corral/study/view/table.h"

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
                    {"gpus", list_of(trial.gpus)},
                    {"waiting_for", trial.waiting_for.empty() ? Value() : trial.waiting_for},
                    {"error", trial.error ? Value(*trial.error) : Value()},
                    {"out_of_memory", trial.out_of_memory}};
}

}  // namespace

std::string format_trials(const std::vector<TrialResult>& trials, const std::string& metric) {
  std::set<std::string> varied;
  for (const TrialResult& trial : trials) {
    for (std::string& key : changed_keys(trials[0].config, trial.config))
      varied.insert(std::move(key));
  }
  std::vector<TableRow> rows{{"trial", "state", "gpus", "iterations", metric, "config"}};
  for (const TrialResult& trial : trials) {
    const auto latest = trial.metrics.find(metric);
    const std::optional<double> score =
        trial.score || latest == trial.metrics.end() ? trial.score : latest->second;
    rows.push_back({std::to_string(trial.id), std::string(to_string(trial.state)),
                    trial.gpus.empty() ? "-" : join(trial.gpus), std::to_string(trial.iterations),
                    score ? fmt::format("{:.4g}", *score) : "-",
                    distinguishing_part(trial.config, varied)});
  }
  return format_table(std::move(rows));
}

std::string format_status(const StudyResult& result, bool headlines) {
  std::string text = fmt::format("{}{}{}\n", result.name,
                                 result.simulated ? " (simulated node: trained on the CPU)" : "",
                                 result.state == StudyState::running ? ", running" : "");
  text += format_trials(result.trials, result.metric);
  for (const TrialResult& trial : result.trials) {
    if (!trial.waiting_for.empty())
      text += fmt::format("trial {} waits: {}\n", trial.id, trial.waiting_for);
    if (trial.error)
      text += fmt::format("trial {} failed: {}\n  logs: {}\n", trial.id,
                          headlines ? split(*trial.error, '\n')[0] : *trial.error,
                          trial_folder(result.folder, trial.id).string());
  }
  if (result.state > StudyState::finished) text += how_it_ended(result.state, result.folder) + "\n";
  return printable(text) + "\n" + format_best(result);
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

std::string resume_line(const std::filesystem::path& folder) {
  return "corral resume " + shell_word(folder.string().starts_with('-') ? "." / folder : folder);
}

std::string how_it_ended(StudyState state, const std::filesystem::path& folder) {
  const std::string line = resume_line(folder);
  switch (state) {
    case StudyState::exhausted:
      return "The space is exhausted: every config has been tried, so the study ends with fewer "
             "trials than asked for.";
    case StudyState::gave_up:
      return fmt::format(
          "The study gave up, as its first trials all failed alike. Once the cause is mended: {} "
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
  return Value::Map{
      {"name", result.name},           {"folder", result.folder.string()},
      {"metric", result.metric},       {"mode", result.mode == Mode::min ? "min" : "max"},
      {"simulated", result.simulated}, {"state", std::string(to_string(result.state))},
      {"best", best_json(result)},     {"trials", trials}};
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
