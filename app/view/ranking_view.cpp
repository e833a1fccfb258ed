#include "app/view/ranking_view.h"

#include <algorithm>
#include <cmath>
#include <span>

#include <fmt/core.h>

#include "app/view/table.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "study/spec/algorithm_settings.h"
#include "tuning/plan/objective.h"

namespace corral::detail {
namespace {

std::set<std::string> reported_metrics(const StudyResult& result) {
  std::set<std::string> reported;
  for (const TrialResult& trial : result.trials) {
    for (const Metrics* metrics : {&trial.metrics, &trial.values}) {
      for (const auto& entry : *metrics) reported.insert(entry.first);
    }
    if (trial.score) reported.insert(result.metric);
  }
  return reported;
}

/// "latency must be at most 20, and goes from 23 to 80".
std::string describe_constraint(const StudyResult& result, const std::string& name,
                                const Bounds& bounds) {
  std::vector<std::string> limits;
  if (bounds.min) limits.push_back(fmt::format("at least {:g}", *bounds.min));
  if (bounds.max) limits.push_back(fmt::format("at most {:g}", *bounds.max));
  std::vector<double> found;
  for (const Standing& standing : result.ranking) {
    const auto value = standing.values.find(name);
    if (value != standing.values.end() && std::isfinite(value->second))
      found.push_back(value->second);
  }
  const std::string text = fmt::format("{} must be {}", name, join(limits, " and "));
  if (found.empty()) return text + ", and none has a finite one";
  const auto [least, most] = std::ranges::minmax(found);
  return fmt::format("{}, and goes from {:.4g} to {:.4g}", text, least, most);
}

std::string why_unreported(const StudyResult& result, const std::string& metric) {
  const std::set<std::string> reported = reported_metrics(result);
  if (reported.empty()) return "no trial has reported anything";
  return fmt::format("the metric '{}' is not in any trial's latest report; they have: {}", metric,
                     join(std::vector(reported.begin(), reported.end())));
}

std::string why_no_best(const StudyResult& result) {
  if (const auto unreported = unreported_metrics(result); !unreported.empty())
    return why_unreported(result, unreported[0]);
  if (result.ranking.empty())
    return fmt::format("no trial that has not failed has a finite '{}'", result.metric);
  std::vector<std::string> constraints;
  for (const auto& [name, bounds] : result.constraints)
    constraints.push_back(describe_constraint(result, name, bounds));
  return "none meets the constraints: " + join(constraints, "; ");
}

std::string format_schedule(const std::vector<Stretch>& schedule) {
  const ConfigLabels labels(schedule);
  std::vector<TableRow> rows{{"", "from iteration", "trial", "config"}};
  for (const Stretch& stretch : schedule)
    rows.push_back({"", std::to_string(stretch.iteration), std::to_string(stretch.trial),
                    labels.of(stretch.config)});
  return "Its schedule, which 'corral replay' trains again:\n" + format_table(std::move(rows));
}

std::string format_repeats(const StudyResult& result, const Standing& standing) {
  const std::string of_all = std::ssize(standing.repeats) < result.repeats
                                 ? fmt::format(" of its {}", result.repeats)
                                 : "";
  std::string text = fmt::format("That is the mean of {}{} repeats (trials {})",
                                 standing.repeats.size(), of_all, join(standing.repeats, ", "));
  if (standing.spread)
    text += fmt::format(", with a standard deviation of {:.2g}", *standing.spread);
  if (standing.spread == 0)
    text +=
        "\nAll scored exactly alike. A Python or C++ trial should use its trial's seed, and a "
        "command {seed}";
  return text + "\n";
}

/// A row for each config. `configs` has what is to be shown of it.
std::string format_configs(const StudyResult& result, std::span<const Standing> standings,
                           const std::vector<Config>& configs) {
  const ConfigLabels labels(result.trials);
  const std::vector<std::string> others = other_metrics_of(result);
  std::vector<TableRow> rows{{"trial", result.metric, "spread", "repeats"}};
  rows[0].insert(rows[0].end(), others.begin(), others.end());
  rows[0].emplace_back("config");
  for (std::size_t i = 0; i < standings.size(); ++i) {
    const Standing& standing = standings[i];
    TableRow& row = rows.emplace_back(TableRow{
        std::to_string(standing.trial), fmt::format("{:.6g}", standing.value),
        standing.spread ? fmt::format("{:.2g}", *standing.spread) : "", join(standing.repeats)});
    for (const std::string& name : others) row.push_back(value_cell(standing.values, name));
    row.push_back(labels.of(configs[i]));
  }
  drop_if_blank(rows, "spread");
  drop_if_blank(rows, "repeats");
  return format_table(std::move(rows));
}

/// The fields that only some studies have.
Value::Map with_extras(Value::Map fields, const StudyResult& result, const Standing& standing) {
  if (result.repeats > 1) {
    fields.insert({{"repeats", list_of(standing.repeats)},
                   {"spread", standing.spread ? Value(*standing.spread) : Value()}});
  }
  if (!other_metrics_of(result).empty()) fields.emplace("values", map_of(standing.values));
  return fields;
}

Value best_trial_json(const StudyResult& result, const BestTrial& best, const Standing& standing) {
  return with_extras({{"id", best.id},
                      {"config", best.config.entries()},
                      {"value", best.value},
                      {"iteration", best.iteration},
                      {"schedule", settings_of(best.schedule)},
                      {"checkpoint", best.checkpoint.empty() ? Value() : best.checkpoint.string()}},
                     result, standing);
}

}  // namespace

void ConfigLabels::add_differences(const Config& one, const Config& other) {
  for (std::string& key : changed_keys(one, other)) varied_.insert(std::move(key));
}

std::string ConfigLabels::of(const Config& config) const {
  std::vector<std::string> parts;
  for (const auto& [key, value] : config.flattened()) {
    if (varied_.empty() || varied_.contains(key)) parts.push_back(key + "=" + value.to_string());
  }
  return join(parts, " ");
}

std::string value_cell(const Metrics& values, const std::string& name) {
  const auto value = values.find(name);
  return value == values.end() ? "-" : fmt::format("{:.4g}", value->second);
}

std::vector<std::string> other_metrics_of(const StudyResult& result) {
  return Objective{.secondary = result.secondary_objectives, .constraints = result.constraints}
      .other_metrics();
}

std::vector<std::string> unreported_metrics(const StudyResult& result) {
  const std::set<std::string> reported = reported_metrics(result);
  std::vector<std::string> names = other_metrics_of(result);
  names.insert(names.begin(), result.metric);
  std::erase_if(names, [&](const std::string& name) { return reported.contains(name); });
  return names;
}

std::string format_best(const StudyResult& result) {
  if (!result.best) return printable("There is no best trial: " + why_no_best(result) + "\n");
  const BestTrial& best = *result.best;
  const Standing& standing = result.ranking.at(0);
  std::string values = fmt::format("{} {:.6g}", result.metric, best.value);
  for (const std::string& name : other_metrics_of(result)) {
    if (name != result.metric)
      values += fmt::format(", {} {}", name, value_cell(standing.values, name));
  }
  std::string text = fmt::format("Best: trial {}, {} at iteration {}{}\n", best.id, values,
                                 best.iteration, result.simulated ? " (simulated node)" : "");
  if (result.repeats > 1) text += format_repeats(result, standing);
  for (const auto& [key, value] : best.config.flattened())
    text += fmt::format("  {}: {}\n", key, to_json(value));
  if (best.schedule.size() > 1) text += format_schedule(best.schedule);
  if (!best.checkpoint.empty()) text += fmt::format("Checkpoint: {}\n", best.checkpoint.string());
  for (const std::string& name : unreported_metrics(result))
    text += fmt::format("There is no front: {}\n", why_unreported(result, name));
  return printable(text);
}

std::string format_top(const StudyResult& result, const std::vector<BestTrial>& best) {
  std::vector<Config> configs;
  for (const BestTrial& each : best) configs.push_back(each.config);
  return printable(format_configs(result, std::span(result.ranking).first(best.size()), configs));
}

std::string format_standings(const StudyResult& result, std::size_t most) {
  const bool has_front = !result.secondary_objectives.empty();
  if (!has_front && result.repeats == 1) return "";
  const std::set<int> front(result.front.begin(), result.front.end());
  std::vector<Standing> shown;
  std::ranges::copy_if(result.ranking, std::back_inserter(shown), [&](const Standing& standing) {
    return has_front ? front.contains(standing.trial) : standing.feasible;
  });
  if (shown.empty()) return "";
  const std::size_t left_out = shown.size() - std::min(shown.size(), most);
  shown.resize(shown.size() - left_out);
  std::vector<Config> configs;
  for (const Standing& standing : shown) configs.push_back(result.trials[standing.trial].config);
  return fmt::format(
      "\n{}:\n{}{}",
      has_front ? "The front, where no objective can gain unless another loses"
                : "The configs, by the mean of their repeats",
      format_configs(result, shown, configs),
      left_out == 0 ? "" : fmt::format("and {} more, which 'corral status' lists\n", left_out));
}

std::string format_importance(const std::map<std::string, double>& shares) {
  constexpr double kWidthOfABar = 40;
  std::vector<std::pair<std::string, double>> ranked(shares.begin(), shares.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.second; });
  std::vector<TableRow> rows{{"parameter", "share", ""}};
  for (const auto& [name, share] : ranked)
    rows.push_back({name, fmt::format("{:3.0f}%", 100 * share),
                    std::string(std::lround(kWidthOfABar * share), '#')});
  return printable(format_table(std::move(rows)));
}

Value best_json(const StudyResult& result) {
  return result.best ? best_trial_json(result, *result.best, result.ranking.at(0)) : Value();
}

Value top_json(const StudyResult& result, const std::vector<BestTrial>& best) {
  Value::List list;
  for (std::size_t i = 0; i < best.size(); ++i)
    list.push_back(best_trial_json(result, best[i], result.ranking.at(i)));
  return list;
}

Value::Map ranking_json(const StudyResult& result) {
  const auto objective = [](const std::string& metric, Mode mode) {
    return Value::Map{{"metric", metric}, {"mode", mode == Mode::min ? "min" : "max"}};
  };
  Value::Map fields;
  if (!result.secondary_objectives.empty()) {
    Value::List objectives{objective(result.metric, result.mode)};
    for (const auto& [metric, mode] : result.secondary_objectives)
      objectives.emplace_back(objective(metric, mode));
    fields.insert({{"objectives", objectives}, {"front", list_of(result.front)}});
  }
  Value::Map constraints;
  for (const auto& [name, bounds] : result.constraints) {
    constraints[name] = Value::Map{{"min", bounds.min ? Value(*bounds.min) : Value()},
                                   {"max", bounds.max ? Value(*bounds.max) : Value()}};
  }
  if (!constraints.empty()) fields.emplace("constraints", constraints);
  if (result.repeats == 1) return fields;
  Value::List configs;
  for (const Standing& standing : result.ranking) {
    configs.emplace_back(with_extras(
        {{"id", standing.trial}, {"value", standing.value}, {"feasible", standing.feasible}},
        result, standing));
  }
  fields.insert({{"repeats", result.repeats}, {"configs", configs}});
  return fields;
}

}  // namespace corral::detail
