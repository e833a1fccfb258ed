#include "corral/study/store/store.h"

#include <fcntl.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <system_error>

#include <fmt/core.h>

#include "corral/runtime/fd.h"
#include "corral/runtime/text.h"
#include "corral/study/json.h"
#include "corral/study/store/layout.h"

namespace corral {
namespace detail {
namespace {

// Configs, metrics and lists are JSON. Times are seconds since the Unix epoch.
constexpr std::array kSchema{
    "CREATE TABLE study (name TEXT, trainable TEXT, metric TEXT, mode TEXT, seed INTEGER, "
    "simulated INTEGER, interrupted INTEGER, started REAL)",
    "CREATE TABLE trials (id INTEGER PRIMARY KEY, state TEXT, config TEXT, metrics TEXT, "
    "iterations INTEGER, attempts INTEGER, gpus TEXT, waiting_for TEXT, error TEXT)",
    "CREATE TABLE reports (trial INTEGER, attempt INTEGER, iteration INTEGER, metrics TEXT, time "
    "REAL)",
    "CREATE TABLE exploits (trial INTEGER, iteration INTEGER, donor INTEGER, donor_iteration "
    "INTEGER, "
    "donor_config TEXT, config TEXT, time REAL)",
};

double now() { return Seconds(std::chrono::system_clock::now().time_since_epoch()).count(); }

/// JSON has no NaN or infinity, so they are stored as text.
Value stored(const Metrics& metrics) {
  Value::Map entries;
  for (const auto& [name, number] : metrics)
    entries[name] = std::isfinite(number) ? Value(number) : Value(fmt::format("{}", number));
  return entries;
}

/// Creating the file is what claims the folder, also against a run that starts at the same moment.
std::filesystem::path claim(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  std::filesystem::path file = database_file(folder);
  if (!error && Fd(::open(file.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666)))
    return file;
  if (!error && errno == EEXIST) {
    throw InvalidInput(fmt::format(
        "{} already holds a study, which corral will not overwrite; choose another --out",
        folder.string()));
  }
  throw InvalidInput(fmt::format("cannot write to {}: {}; choose another --out", folder.string(),
                                 error ? error.message() : std::generic_category().message(errno)));
}

template <class T>
const T& as(const Value& value) {
  const T* held = value.get_if<T>();
  if (held == nullptr) throw Error("a record has a field of the wrong type");
  return *held;
}

TrialState state_named(const std::string& name) {
  for (int state = 0; state <= static_cast<int>(TrialState::failed); ++state) {
    if (to_string(static_cast<TrialState>(state)) == name) return static_cast<TrialState>(state);
  }
  throw Error("a trial has the unknown state " + name);
}

TrialRecord trial_in(const Database::Row& row) {
  const auto json_at = [&](std::size_t index) { return from_json(as<std::string>(row[index])); };
  TrialRecord trial{.id = static_cast<int>(as<std::int64_t>(row[0])),
                    .state = state_named(as<std::string>(row[1])),
                    .config = Config(as<Value::Map>(json_at(2))),
                    .iterations = as<std::int64_t>(row[4]),
                    .attempts = static_cast<int>(as<std::int64_t>(row[5])),
                    .waiting_for = as<std::string>(row[7])};
  const Value metrics = json_at(3);
  for (const auto& [name, number] : as<Value::Map>(metrics)) {
    const auto* text = number.get_if<std::string>();
    trial.metrics[name] =
        text == nullptr ? as<double>(number) : parse_number<double>(*text).value_or(NAN);
  }
  const Value gpus = json_at(6);
  for (const Value& gpu : as<Value::List>(gpus))
    trial.gpus.push_back(static_cast<int>(as<std::int64_t>(gpu)));
  if (const auto* error = row[8].get_if<std::string>()) trial.error = *error;
  return trial;
}

StudyResult read_records(const std::filesystem::path& folder) {
  Database database(database_file(folder), Database::Access::read);
  database.run("BEGIN");
  const std::int64_t version = as<std::int64_t>(database.run("PRAGMA user_version").at(0).at(0));
  if (version != Store::kFormatVersion) {
    throw Error(
        version == 0
            ? "it has no records yet"
            : fmt::format(
                  "it has format version {}, and this corral reads version {}; upgrade corral",
                  version, Store::kFormatVersion));
  }
  const Database::Row study =
      database.run("SELECT name, metric, mode, simulated, interrupted FROM study").at(0);
  StudyResult result{.folder = folder,
                     .name = as<std::string>(study[0]),
                     .metric = as<std::string>(study[1]),
                     .mode = study[2] == "min" ? Mode::min : Mode::max,
                     .simulated = study[3] == 1,
                     .interrupted = study[4] == 1};
  std::vector<TrialRecord> trials;
  for (const Database::Row& row : database.run("SELECT * FROM trials ORDER BY id")) {
    result.trials.push_back(result_of(trials.emplace_back(trial_in(row))));
  }
  if (const TrialRecord* best = Objective{result.metric, result.mode}.best(trials)) {
    // Until a trial ends, a clone may have left it an older folder of the same number.
    const std::filesystem::path checkpoint = checkpoint_folder(folder, best->id, best->iterations);
    result.best = {best->id, best->config, best->metrics.at(result.metric),
                   best->finished() && std::filesystem::exists(checkpoint) ? checkpoint : ""};
  }
  return result;
}

}  // namespace

TrialResult result_of(const TrialRecord& trial) {
  return {trial.id,       trial.state, trial.config,      trial.metrics, trial.iterations,
          trial.attempts, trial.gpus,  trial.waiting_for, trial.error};
}

Store::Store(const std::filesystem::path& folder, const Study& study, bool simulated)
    : database_(claim(folder), Database::Access::write) {
  database_.run("PRAGMA journal_mode = WAL");
  database_.run(
      "PRAGMA synchronous = NORMAL");  // A commit then survives any kill, though not a power cut.
  database_.run("BEGIN");
  for (const char* table : kSchema) database_.run(table);
  database_.run("INSERT INTO study VALUES (?, ?, ?, ?, ?, ?, 0, ?)",
                {study.name, study.trainable, study.metric, study.mode == Mode::min ? "min" : "max",
                 study.seed, simulated, now()});
  database_.run(fmt::format("PRAGMA user_version = {}", kFormatVersion));
  database_.run("COMMIT");
}

Store::~Store() {
  try {
    // One plain file, which can be read from a read-only folder.
    database_.run("PRAGMA busy_timeout = 0");
    database_.run("PRAGMA journal_mode = DELETE");
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a reader has it open. It stays valid.
  }
}

void Store::commit(const Decisions& decisions, const std::vector<TrialRecord>& trials) {
  if (decisions.changed_trials.empty()) return;
  database_.run("BEGIN");
  for (const int id : decisions.changed_trials) put(trials[id]);
  if (const auto& report = decisions.report) {
    database_.run("INSERT INTO reports VALUES (?, ?, ?, ?, ?)",
                  {report->attempt.trial, report->attempt.number, report->iteration,
                   stored(report->metrics), now()});
  }
  if (const auto& exploit = decisions.exploit) {
    database_.run(
        "INSERT INTO exploits VALUES (?, ?, ?, ?, ?, ?, ?)",
        {exploit->trial, exploit->iteration, exploit->donor.trial, exploit->donor.iteration,
         exploit->donor.config.entries(), exploit->config.entries(), now()});
  }
  database_.run("COMMIT");
}

void Store::mark_interrupted() { database_.run("UPDATE study SET interrupted = 1"); }

void Store::put(const TrialRecord& trial) {
  database_.run("REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                {trial.id, std::string(to_string(trial.state)), trial.config.entries(),
                 stored(trial.metrics), trial.iterations, trial.attempts, list_of(trial.gpus),
                 trial.waiting_for, trial.error ? Value(*trial.error) : Value()});
}

}  // namespace detail

StudyResult read_result(const std::filesystem::path& folder) {
  if (std::error_code ignored; !std::filesystem::exists(detail::database_file(folder), ignored)) {
    throw InvalidInput(fmt::format("{} holds no study; give the folder that 'corral run' printed",
                                   folder.string()));
  }
  try {
    return detail::read_records(folder);
  } catch (const std::exception& error) {
    throw InvalidInput(
        fmt::format("cannot read the study in {}: {}", folder.string(), error.what()));
  }
}

}  // namespace corral
