#include "corral/study/store/reading.h"

#include <algorithm>

#include <fmt/core.h>

#include "corral/study/store/driver_lock.h"
#include "corral/study/store/rows.h"

namespace corral {
namespace detail {
namespace {

namespace fs = std::filesystem;

BestTrial describe_best(const TrialRecord& trial, const Objective& objective,
                        const fs::path& folder) {
  const SavePoint* save = trial.current_save();
  const bool on_disk = save != nullptr && save->place == SavePoint::Place::disk;
  return {trial.id, trial.config, trial.metrics.at(objective.metric),
          on_disk ? checkpoint_folder(folder, save->checkpoint) : ""};
}

StudyResult read_records(const fs::path& folder) {
  const bool had_driver = DriverLock::is_held(folder);
  Database database(database_file(folder), Database::Access::read);
  database.run("BEGIN");
  require_records(database);
  const Config study = database.one("SELECT * FROM study");
  const Config setup = json_in(study, "setup");
  StudyResult result{.folder = folder,
                     .name = setup.get<std::string>("study.name"),
                     .metric = setup.get<std::string>("study.metric"),
                     .mode = setup.get<std::string>("study.mode") == "min" ? Mode::min : Mode::max,
                     .simulated = study.get<int>("simulated") != 0,
                     .state = named(study.get<std::string>("state"), StudyState::died)};
  // Asked before and after, since a driver may end or begin in between.
  if (result.state == StudyState::running && !had_driver && !DriverLock::is_held(folder))
    result.state = StudyState::died;

  std::vector<TrialRecord> trials = get_trials(database);
  for (TrialRecord& trial : trials) {
    if (result.state != StudyState::running) {
      if (trial.state == TrialState::running) trial.state = TrialState::paused;
      trial.waiting_for.clear();
    }
    result.trials.push_back(result_of(trial));
  }
  const Objective objective{result.metric, result.mode};
  if (const TrialRecord* best = objective.best(trials))
    result.best = describe_best(*best, objective, folder);
  return result;
}

}  // namespace

TrialResult result_of(const TrialRecord& trial) {
  return {trial.id,
          trial.state,
          trial.config,
          trial.metrics,
          trial.iterations,
          trial.attempts,
          trial.gpus,
          trial.waiting_for,
          trial.failure ? std::optional(trial.failure->message) : std::nullopt,
          trial.out_of_memory()};
}

void require_study(const fs::path& folder) {
  if (std::error_code ignored; fs::exists(database_file(folder), ignored)) return;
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
  } catch (const std::exception& error) {
    throw InvalidInput(
        fmt::format("cannot read the study in {}: {}", folder.string(), error.what()));
  }
}

}  // namespace detail

StudyResult read_result(const std::filesystem::path& folder) {
  detail::require_study(folder);
  StudyResult result;
  detail::reading(folder, [&] { result = detail::read_records(folder); });
  return result;
}

}  // namespace corral
