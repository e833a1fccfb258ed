#include "study/store/rows.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/json.h"
#include "study/store/timeline.h"
#include "tuning/search/domain.h"

namespace corral::detail {
namespace {

Value score_cell(const std::optional<Score>& score) {
  if (!score) return {};
  Value::Map cell{{"origin", score->exploit},
                  {"iteration", score->iteration},
                  {"step", score->step},
                  {"cost", score->cost}};
  if (!score->values.empty()) cell["values"] = exact_metrics(score->values);
  return cell;
}

Value recent_cell(const std::vector<Metrics>& recent) {
  Value::List cell;
  for (const Metrics& metrics : recent) cell.push_back(exact_metrics(metrics));
  return cell.empty() ? Value() : cell;
}

std::vector<Metrics> recent_in(const Config& row) {
  if (row.get("recent", Value()) == Value()) return {};
  const Value cell = from_json(row.get<std::string>("recent"));
  std::vector<Metrics> recent;
  for (const Value& metrics : std::get<Value::List>(cell.variant()))
    recent.push_back(metrics_in(object_in(metrics)));
  return recent;
}

std::optional<Score> score_in(const Config& row, std::string_view column) {
  if (row.get<Value>(column) == Value()) return std::nullopt;
  const Config score = json_in(row, column);
  return Score{score.get<int>("origin"), score.get<std::int64_t>("iteration"),
               score.get<double>("step"), number_in(score.get<Value>("cost")).value_or(HUGE_VAL),
               metrics_in(object_in(score.get<Value>("values", Value::Map())))};
}

/// Adds the columns that a trial's row and a checkpoint's row have in common.
Database::Cells with_training_state(Database::Cells cells, const TrainingState& state) {
  cells.insert(cells.end(), {{"origin", state.exploit},
                             {"iterations", state.iterations},
                             {"config", state.config.entries()},
                             {"metrics", exact_metrics(state.metrics)},
                             {"step", state.step},
                             {"last", score_cell(state.last)},
                             {"peak", score_cell(state.peak)},
                             {"gain", score_cell(state.gain)},
                             {"recent", recent_cell(state.recent)}});
  return cells;
}

TrainingState training_state_in(const Config& row) {
  return {row.get<int>("origin"),  row.get<std::int64_t>("iterations"),
          json_in(row, "config"),  metrics_in(json_in(row, "metrics")),
          row.get<double>("step"), score_in(row, "last"),
          score_in(row, "peak"),   score_in(row, "gain"),
          recent_in(row)};
}

TrialRecord trial_in(const Config& row) {
  TrialRecord trial{training_state_in(row)};
  trial.id = row.get<int>("id");
  trial.state = parse_state(row.get<std::string>("state"), TrialState::failed);
  trial.attempts = row.get<int>("attempts");
  trial.failures = row.get<int>("failures");
  trial.run_time = Seconds(row.get<double>("seconds"));
  trial.node = row.get<std::string>("node");
  trial.gpus = gpus_in(row);
  trial.cleared = row.get<double>("cleared");
  trial.held = row.get<int>("held") != 0;
  trial.extended = row.get("extended", 0) != 0;
  trial.waiting_for = row.get<std::string>("waiting_for");
  if (row.get<Value>("error") != Value()) {
    trial.failure = {row.get<std::string>("error"), row.get<int>("out_of_memory") == 0
                                                        ? Failure::Kind::ordinary
                                                        : Failure::Kind::out_of_memory};
  }
  return trial;
}

}  // namespace

void put_trial(Database& database, const TrialRecord& trial) {
  Database::Cells cells{{"id", trial.id},
                        {"state", std::string(to_string(trial.state))},
                        {"attempts", trial.attempts},
                        {"failures", trial.failures},
                        {"seconds", trial.run_time.count()},
                        {"node", trial.node},
                        {"gpus", list_of(trial.gpus)},
                        {"waiting_for", trial.waiting_for},
                        {"error", trial.failure ? Value(trial.failure->message) : Value()},
                        {"out_of_memory", trial.out_of_memory()},
                        {"held", trial.held},
                        {"extended", trial.extended},
                        {"cleared", trial.cleared}};
  database.replace("trials", with_training_state(std::move(cells), trial));
}

void put_checkpoints(Database& database, const TrialRecord& trial) {
  database.run("DELETE FROM saves WHERE trial = ?", {trial.id});
  for (const CheckpointRecord& record : trial.checkpoints) {
    if (!record.durable()) continue;
    Database::Cells cells{{"trial", trial.id},
                          {"author", record.checkpoint.trial},
                          {"author_origin", record.checkpoint.exploit},
                          {"after_report", record.checkpoint.after_report},
                          {"on_disk", record.place == CheckpointRecord::Place::disk}};
    database.insert("saves", with_training_state(std::move(cells), record.state));
  }
}

void put_report(Database& database, const ReportRecord& report) {
  database.insert("reports", {{"trial", report.position.trial},
                              {"attempt", report.attempt},
                              {"origin", report.position.exploit},
                              {"iteration", report.position.iteration},
                              {"metrics", exact_metrics(report.metrics)},
                              {"worked", report.worked.count()},
                              {"time", wall_time()}});
}

void put_exploit(Database& database, const Exploit& exploit) {
  const CheckpointId& donor = exploit.donor.checkpoint;
  // It may take the number of one that a resume has undone.
  database.replace("exploits", {{"number", exploit.number},
                                {"trial", exploit.trial},
                                {"iteration", exploit.iteration},
                                {"donor", donor.trial},
                                {"donor_origin", donor.exploit},
                                {"donor_iteration", donor.iteration},
                                {"donor_config", exploit.donor.state.config.entries()},
                                {"config", exploit.config.entries()},
                                {"replaced_config", exploit.replaced.entries()},
                                {"time", wall_time()}});
}

void supersede_after(Database& database, CheckpointId position) {
  database.run("UPDATE reports SET superseded = 1 WHERE trial = ? AND (origin, iteration) > (?, ?)",
               {position.trial, position.exploit, position.iteration});
  database.run("UPDATE exploits SET superseded = 1 WHERE trial = ? AND number > ?",
               {position.trial, position.exploit});
}

std::vector<TrialRecord> get_trials(Database& database) {
  std::vector<TrialRecord> trials;
  database.each("SELECT * FROM trials ORDER BY id", {}, [&](const Config& row) {
    trials.push_back(trial_in(row));
    if (trials.back().id != std::ssize(trials) - 1)
      throw Error(fmt::format("the record of trial {} is missing", trials.size() - 1));
  });
  database.each("SELECT * FROM saves ORDER BY rowid", {}, [&](const Config& row) {
    TrainingState state = training_state_in(row);
    const CheckpointId id{row.get<int>("author"), row.get<int>("author_origin"), state.iterations,
                          row.get("after_report", 0) != 0};
    trials.at(row.get<std::size_t>("trial"))
        .checkpoints.push_back({id, std::move(state),
                                row.get<int>("on_disk") == 0 ? CheckpointRecord::Place::nowhere
                                                             : CheckpointRecord::Place::disk});
  });
  // SQLite takes the other columns from the row that has the minimum.
  database.each(
      "SELECT trial, replaced_config, min(number) FROM exploits WHERE NOT superseded GROUP BY "
      "trial",
      {}, [&](const Config& row) {
        trials.at(row.get<std::size_t>("trial")).first_config = json_in(row, "replaced_config");
      });
  return trials;
}

void get_reports(Database& database, const std::function<void(const ReportRecord&)>& take) {
  // A report's config is that of the exploit that it descends from. If there is none, it is the one
  // that the trial's first exploit replaced, or else the one that the trial still has.
  std::map<std::pair<int, int>, Config> configs;
  database.each("SELECT * FROM exploits WHERE NOT superseded ORDER BY number", {},
                [&](const Config& row) {
                  const int trial = row.get<int>("trial");
                  configs.try_emplace({trial, 0}, json_in(row, "replaced_config"));
                  configs[{trial, row.get<int>("number")}] = json_in(row, "config");
                });
  database.each("SELECT id, config FROM trials", {}, [&](const Config& row) {
    configs.try_emplace({row.get<int>("id"), 0}, json_in(row, "config"));
  });
  database.each("SELECT * FROM reports WHERE NOT superseded ORDER BY rowid", {},
                [&](const Config& row) {
                  const CheckpointId position{row.get<int>("trial"), row.get<int>("origin"),
                                              row.get<std::int64_t>("iteration")};
                  take({.attempt = row.get<int>("attempt"),
                        .position = position,
                        .metrics = metrics_in(json_in(row, "metrics")),
                        .config = configs[{position.trial, position.exploit}]});
                });
}

std::vector<Stretch> get_schedule(Database& database, int exploit) {
  std::vector<Stretch> schedule;
  // An exploit only ever builds on an earlier one, so one pass from the latest finds the chain.
  database.each("SELECT * FROM exploits WHERE number <= ? ORDER BY number DESC", {exploit},
                [&](const Config& row) {
                  if (row.get<int>("number") != exploit) return;
                  schedule.push_back({row.get<std::int64_t>("donor_iteration"),
                                      row.get<int>("trial"), json_in(row, "config")});
                  exploit = row.get<int>("donor_origin");
                  if (exploit == 0)
                    schedule.push_back({0, row.get<int>("donor"), json_in(row, "donor_config")});
                });
  std::ranges::reverse(schedule);
  return schedule;
}

std::vector<int> gpus_in(const Config& row) {
  return Config{{"gpus", from_json(row.get<std::string>("gpus"))}}.get<std::vector<int>>("gpus");
}

Config json_in(const Config& row, std::string_view column) {
  return object_in(from_json(row.get<std::string>(column)));
}

}  // namespace corral::detail
