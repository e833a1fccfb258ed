#include <algorithm>
#include <cmath>
#include <ctime>
#include <set>

#include <fmt/chrono.h>
#include <fmt/core.h>

#include "app/export/exports.h"
#include "app/view/study_view.h"
#include "runtime/json.h"
#include "runtime/overloaded.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

struct Row {
  const TrialResult& trial;
  const Config& config;
  const PastReport* report;  ///< Null if the trial has made none.

  Value iteration() const { return report == nullptr ? Value() : report->position.iteration; }
  Value time() const {
    return report == nullptr ? Value() : format_time(report->time, /*utc=*/true);
  }
  Value error() const { return trial.error ? gist_of(*trial.error) : Value(); }
};

/// How the trial and its config stand, as far as the study has `repeats`, constraints, several
/// objectives or `mean_of_last`. Every trial of a study has the same fields.
Value::Map standing_fields(const History& history, const TrialResult& trial) {
  const StudyResult& result = history.result();
  const Standing* standing = history.standing_of(trial.id);
  Value::Map fields;
  if (result.repeats > 1) {
    fields = {{"config_number", trial.id / result.repeats},
              {"mean", standing == nullptr ? Value() : standing->value},
              {"spread", standing != nullptr && standing->spread ? *standing->spread : Value()}};
  }
  if (history.objective().mean_of_last > 1) fields["score"] = trial.score ? *trial.score : Value();
  if (!result.constraints.empty()) fields["feasible"] = standing != nullptr && standing->feasible;
  if (!result.secondary_objectives.empty()) fields["front"] = history.is_on_front(trial.id);
  return fields;
}

void each_row(History& history, bool last_only, const std::function<void(const Row&)>& take) {
  const std::vector<TrialResult>& trials = history.result().trials;
  const auto take_report = [&](const PastReport& report) {
    const CheckpointId& at = report.position;
    take({trials.at(at.trial), history.config_of(at.trial, at.exploit), &report});
  };
  std::map<int, PastReport> latest;
  history.each_report([&](const PastReport& report) {
    latest[report.position.trial] = report;
    if (!last_only) take_report(report);
  });
  for (const TrialResult& trial : trials) {
    if (!latest.contains(trial.id)) {
      take({trial, trial.config, nullptr});
    } else if (last_only) {
      take_report(latest.at(trial.id));
    }
  }
}

/// A spreadsheet runs a cell that starts like a formula, even in quotes. An apostrophe makes it
/// text.
std::string text_cell(const std::string& text) {
  const std::size_t first = text.find_first_not_of(' ');
  const bool is_formula =
      first != std::string::npos &&
      std::string_view("=+-@\t\r\n").find(text[first]) != std::string_view::npos;
  std::string quoted = is_formula ? "\"'" : "\"";
  for (const char letter : text) quoted += letter == '"' ? "\"\"" : std::string(1, letter);
  // Spreadsheets in some languages split at semicolons or tabs.
  const bool is_plain = !is_formula && text.find_first_of(",;\t\r\n\"") == std::string::npos;
  return is_plain ? text : quoted + '"';
}

std::string cell_of(const Value& value) {
  return std::visit(
      Overloaded{
          [](std::monostate) { return std::string(); },
          [](bool flag) { return std::string(flag ? "true" : "false"); },
          [](std::int64_t number) { return std::to_string(number); },
          [](double number) { return std::isnan(number) ? "nan" : fmt::format("{}", number); },
          [](const std::string& text) { return text_cell(text); },
          [&](const auto& /*list_or_map*/) { return text_cell(to_json(value)); }},
      value.variant());
}

}  // namespace

void export_csv(History& history, bool last_only, const Emit& emit) {
  std::set<std::string> parameters;
  std::set<std::string> metrics;
  each_row(history, /*last_only=*/false, [&](const Row& row) {
    for (const auto& entry : row.config.flattened()) parameters.insert(entry.first);
    if (row.report == nullptr) return;
    for (const auto& entry : row.report->metrics) metrics.insert(entry.first);
  });
  std::vector<std::string> cells{"trial", "state", "iteration", "time"};
  for (const std::string& name : parameters) cells.push_back(text_cell("config." + name));
  for (const std::string& name : metrics) cells.push_back(text_cell("metrics." + name));
  cells.emplace_back("error");
  if (const auto& trials = history.result().trials; !trials.empty())
    std::ranges::move(keys_of(standing_fields(history, trials[0])), std::back_inserter(cells));
  emit(join(cells, ","));

  each_row(history, last_only, [&](const Row& row) {
    cells = {cell_of(row.trial.id), std::string(to_string(row.trial.state)),
             cell_of(row.iteration()), cell_of(row.time())};
    Value::Map config = row.config.flattened();
    for (const std::string& name : parameters) cells.push_back(cell_of(config[name]));
    for (const std::string& name : metrics) {
      const bool has_it = row.report != nullptr && row.report->metrics.contains(name);
      cells.push_back(has_it ? cell_of(row.report->metrics.at(name)) : "");
    }
    cells.push_back(cell_of(row.error()));
    for (const auto& field : standing_fields(history, row.trial))
      cells.push_back(cell_of(field.second));
    emit(join(cells, ","));
  });
}

void export_jsonl(History& history, bool last_only, const Emit& emit) {
  each_row(history, last_only, [&](const Row& row) {
    Value::Map fields = standing_fields(history, row.trial);
    fields.insert({{"trial", row.trial.id},
                   {"state", std::string(to_string(row.trial.state))},
                   {"iteration", row.iteration()},
                   {"time", row.time()},
                   {"config", row.config.entries()},
                   {"metrics", row.report == nullptr ? Value::Map() : map_of(row.report->metrics)},
                   {"error", row.error()}});
    emit(to_json(fields));
  });
}

std::string format_time(double wall_time, bool utc) {
  const auto whole = static_cast<std::time_t>(wall_time);
  std::tm parts{};
  if (utc) {
    ::gmtime_r(&whole, &parts);
  } else {
    ::localtime_r(&whole, &parts);
  }
  const auto microseconds = static_cast<int>((wall_time - std::floor(wall_time)) * 1e6);
  return fmt::format("{:%FT%T}.{:06}{}", parts, microseconds, utc ? "Z" : "");
}

}  // namespace corral::detail
