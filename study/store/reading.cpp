#include "study/store/reading.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include <fmt/core.h>

#include "runtime/files.h"
#include "study/spec/algorithm_settings.h"
#include "study/spec/objective_keys.h"
#include "study/store/driver_lock.h"
#include "study/store/rows.h"
#include "study/store/schema.h"
#include "study/store/timeline.h"
#include "tuning/plan/from_study.h"
#include "tuning/plan/ranking.h"

namespace corral {
namespace detail {
namespace {

namespace fs = std::filesystem;

/// The folder of the checkpoint that earned the trial's score, or else of its latest on disk.
fs::path checkpoint_of(const TrialRecord& trial, const Objective& objective,
                       const fs::path& folder) {
  const auto is_on_disk = [](const CheckpointRecord& record) {
    return record.place == CheckpointRecord::Place::disk;
  };
  const CheckpointRecord* scored = trial.checkpoint_of(objective.score(trial));
  if (scored != nullptr && is_on_disk(*scored))
    return checkpoint_folder(folder, scored->checkpoint);
  const auto latest =
      std::ranges::find_if(trial.checkpoints.rbegin(), trial.checkpoints.rend(), is_on_disk);
  return latest == trial.checkpoints.rend() ? fs::path()
                                            : checkpoint_folder(folder, latest->checkpoint);
}

TrialResult result_of(const TrialRecord& trial, const Objective& objective,
                      const fs::path& folder) {
  const double cost = objective.score(trial).cost;
  const Metrics values = objective.values(trial);
  return {trial.id,
          trial.state,
          trial.config,
          trial.metrics,
          trial.iterations,
          trial.attempts,
          trial.gpus,
          trial.waiting_for,
          trial.failure ? std::optional(trial.failure->message) : std::nullopt,
          trial.out_of_memory(),
          std::isfinite(cost) ? std::optional(cost_of(cost, objective.mode)) : std::nullopt,
          trial.node,
          checkpoint_of(trial, objective, folder),
          values,
          objective.is_feasible(values)};
}

/// It reads no other key, so it needs none of the user's searchers and policies.
Objective objective_in(const Config& setup) {
  const Setting stored = Setting::of(setup.get<Value>("study"), "the stored study");
  Study study;
  for (const Key& key : objective_keys(study)) {
    if (const Setting* given = stored.find(key.name)) key.read(*given);
  }
  return objective_of(study);
}

BestTrial describe_best(const TrialRecord& trial, double value, const Objective& objective,
                        Database& database, const fs::path& folder) {
  const Score score = objective.score(trial);
  BestTrial best{.id = trial.id,
                 .config = trial.config,
                 .value = value,
                 .iteration = score.iteration,
                 .schedule = get_schedule(database, score.exploit)};
  if (!best.schedule.empty()) best.config = best.schedule.back().config;
  const CheckpointRecord* record = trial.checkpoint_of(score);
  if (record != nullptr && !record->inherited()) best.config = record->state.config;
  if (record != nullptr && record->place == CheckpointRecord::Place::disk)
    best.checkpoint = checkpoint_folder(folder, record->checkpoint);
  if (best.schedule.empty()) best.schedule = {{0, trial.id, best.config}};
  return best;
}

}  // namespace

Database open_to_read(const fs::path& folder) {
  Database database(database_file(folder), Database::Access::read);
  if (!database.awaits_rollback()) return database;
  const PrivateFolder scratch;
  for (const char* suffix : {"-journal", ""}) {
    const fs::path copy = database_file(scratch.path()) += suffix;
    fs::copy_file(database_file(folder) += suffix, copy);
    fs::permissions(copy, fs::perms::owner_read | fs::perms::owner_write);
  }
  return Database(database_file(scratch.path()), Database::Access::write).snapshot();
}

StudyRecords read_records(Database& database, const fs::path& folder) {
  const bool had_driver = DriverLock::is_held(folder);
  // A driver that has just begun commits its first records within moments.
  for (const TimePoint limit = deadline_after(Seconds(5));
       had_driver && format_of(database) == 0 && Clock::now() < limit;)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  database.run("BEGIN");
  require_records(database);
  const Config study = database.one("SELECT * FROM study");
  const Config setup = json_in(study, "setup");
  const Objective objective = objective_in(setup);
  StudyResult result{.folder = folder,
                     .name = setup.get<std::string>("study.name"),
                     .metric = objective.metric,
                     .mode = objective.mode,
                     .simulated = study.get<int>("simulated") != 0,
                     .state = parse_state(study.get<std::string>("state"), StudyState::died),
                     .secondary_objectives = objective.secondary,
                     .constraints = objective.constraints,
                     .repeats = objective.repeats};
  // The lock is checked both before and after the read, since a driver may end or begin meanwhile.
  if (result.state == StudyState::running && !had_driver && !DriverLock::is_held(folder))
    result.state = StudyState::died;

  std::vector<TrialRecord> trials = get_trials(database);
  for (TrialRecord& trial : trials) {
    if (result.state != StudyState::running) {
      if (trial.state == TrialState::running) trial.state = TrialState::paused;
      trial.waiting_for.clear();
    }
    result.trials.push_back(result_of(trial, objective, folder));
  }
  if (trials.size() % objective.repeats != 0) throw Error("the records of some trials are missing");
  result.ranking = ranking_of(objective, trials);
  result.front = front_of(objective, result.ranking);
  if (!result.ranking.empty() && result.ranking[0].feasible) {
    const Standing& best = result.ranking[0];
    result.best = describe_best(trials[best.trial], best.value, objective, database, folder);
  }
  result.gpu_time = get_gpu_time(database, result.state == StudyState::running);
  return {std::move(result), objective, std::move(trials)};
}

std::pair<StudyResult, std::vector<BestTrial>> read_top(const fs::path& folder, int count) {
  if (count < 1) throw InvalidInput("top: give the number of configs to show, 1 or more");
  require_study(folder);
  StudyRecords records;
  std::vector<BestTrial> best;
  reading(folder, [&] {
    Database database = open_to_read(folder);
    records = read_records(database, folder);
    for (const Standing& standing : records.result.ranking) {
      if (!standing.feasible || std::ssize(best) == count) break;
      best.push_back(describe_best(records.trials[standing.trial], standing.value,
                                   records.objective, database, folder));
    }
  });
  return {std::move(records.result), std::move(best)};
}

std::optional<TrialState> read_trial_state(const fs::path& folder, int trial) {
  std::optional<TrialState> state;
  reading(folder, [&] {
    open_to_read(folder).each(
        "SELECT state FROM trials WHERE id = ?", {trial}, [&](const Config& row) {
          state = parse_state(row.get<std::string>("state"), TrialState::failed);
        });
  });
  return state;
}

Config read_stored_setup(const fs::path& folder) {
  require_study(folder);
  Config stored;
  reading(folder, [&] {
    Database database = open_to_read(folder);
    require_records(database);
    stored = json_in(database.one("SELECT * FROM study"), "setup");
  });
  return stored;
}

Setup read_setup(const fs::path& folder, const Algorithms& registered) {
  const Config stored = read_stored_setup(folder);
  Setup setup;
  reading(folder, [&] { setup = load_setup(stored, folder, registered); });
  return setup;
}

void require_study(const fs::path& folder) {
  if (::access(database_file(folder).c_str(), R_OK) == 0) return;
  if (errno != ENOENT && errno != ENOTDIR) {
    throw InvalidInput(fmt::format("cannot read the study in {}: {}", folder.string(),
                                   std::generic_category().message(errno)));
  }
  throw InvalidInput(
      fmt::format("{} holds no study; give the folder that 'corral run' printed", folder.string()));
}

void require_records(Database& database) {
  if (format_of(database) == 0)
    throw Error("it has no records yet; if its run has ended, start it again with 'corral run'");
}

void reading(const fs::path& folder, const std::function<void()>& read) {
  try {
    read();
  } catch (const NeedsPython&) {
    throw;
  } catch (const std::exception& error) {
    throw InvalidInput(
        fmt::format("cannot read the study in {}: {}", folder.string(), error.what()));
  }
}

}  // namespace detail

StudyResult read_result(const std::filesystem::path& folder) {
  return detail::read_top(folder, 1).first;
}

std::vector<BestTrial> read_best(const std::filesystem::path& folder, int count) {
  return detail::read_top(folder, count).second;
}

}  // namespace corral
