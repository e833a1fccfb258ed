#include "study/store/store.h"

#include <system_error>

#include <fmt/core.h>

#include "runtime/files.h"
#include "study/store/reading.h"
#include "study/store/rows.h"
#include "study/store/schema.h"
#include "study/store/timeline.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

/// Before anything is written to the folder.
fs::path checked(const fs::path& folder, Store::Opening opening) {
  if (opening == Store::Opening::create) return made_folder(folder);
  require_study(folder);
  return folder;
}

/// A driver that was killed before its first commit leaves a file with nothing in it.
bool is_blank(Database& database) {
  try {
    return format_of(database) == 0;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Store::Store(const fs::path& folder, Opening opening)
    : folder_(checked(folder, opening)),
      database_(folder_),
      holds_a_study_(opening == Opening::resume) {
  if (opening == Opening::resume) {
    reading(folder, [&] { require_records(database_); });
  } else if (!is_blank(database_)) {
    throw InvalidInput(
        fmt::format("{0} already holds a study, which corral will not overwrite; choose another "
                    "--out, or carry it on with: corral resume {0}",
                    folder.string()));
  }
}

Store::~Store() {
  try {
    folder_.require_present();
    // One plain file, which can be read from a read-only folder.
    database_.set_patience({});
    database_.run("PRAGMA journal_mode = DELETE");
  } catch (...) {  // NOLINT(bugprone-empty-catch): it is gone, or a reader has it open.
  }
}

void Store::each_report(const std::function<void(const ReportRecord&)>& take) {
  get_reports(database_, take);
}

Records Store::records() {
  Records stored;
  reading(folder_.location(), [&] { stored = {get_trials(database_)}; });
  return stored;
}

void Store::begin(const Setup& setup, const Nodes& nodes, const std::vector<TrialRecord>& trials) {
  // WAL's index is shared memory, which a reader on another machine would not share.
  const bool is_shared = nodes.size() > 1 || !is_on_local_disk(folder_.path());
  database_.run(is_shared ? "PRAGMA journal_mode = TRUNCATE" : "PRAGMA journal_mode = WAL");
  // A commit then survives any kill, and a power cut takes only the last few.
  database_.run("PRAGMA synchronous = NORMAL");
  database_.run("BEGIN IMMEDIATE");
  migrate(database_);
  database_.run("UPDATE study SET setup = ?, state = 'running', simulated = max(simulated, ?)",
                {store_setup(setup, folder_.path()), nodes[0].simulated});
  begin_run(database_, count_gpus(nodes));
  for (const TrialRecord& trial : trials) {
    if (!trial.finished() || trial.state == TrialState::failed) put_trial(database_, trial);
  }
  database_.run("COMMIT");
  holds_a_study_ = true;
  // Another program's lock must not end a study that is under way. Without WAL, even a reader's
  // holds a commit up.
  database_.set_patience(std::chrono::hours(1));
}

StudyIdentity Store::identity() {
  const Config study = database_.one("SELECT id, has_unnamed_checkpoints FROM study");
  return {study.get<std::string>("id"), study.get<int>("has_unnamed_checkpoints") != 0};
}

void Store::add(const Effects& effects, const std::vector<TrialRecord>& trials) {
  if (effects.changed_trials.empty() && effects.checkpoints.changed_trials.empty() &&
      !effects.steered)
    return;
  if (!std::exchange(has_additions_, true)) database_.run("BEGIN IMMEDIATE");
  for (const int id : effects.changed_trials) changed_[id] = trials[id];
  for (const int id : effects.checkpoints.changed_trials) put_checkpoints(database_, trials[id]);
  for (const CheckpointId& position : effects.rewinds) supersede_after(database_, position);
  if (effects.placed) begin_attempt(database_, trials[*effects.placed]);
  for (const auto& [attempt, what] : effects.actions) {
    if (const auto* shrink = std::get_if<action::Shrink>(&what))
      shrink_attempt(database_, attempt, shrink->resources.gpu_share);
  }
  if (effects.steered) store_steering(*effects.steered);
  for (const AttemptId& attempt : effects.ended) end_attempt(database_, attempt);
  if (effects.report) put_report(database_, *effects.report);
  for (const Exploit& exploit : effects.exploits) put_exploit(database_, exploit);
}

void Store::store_steering(const Steering& steering) {
  const Config setup = json_in(database_.one("SELECT setup FROM study"), "setup");
  database_.run("UPDATE study SET setup = ?",
                {with_changes(setup, steering.study, steering.devices)});
  database_.run("UPDATE runs SET gpus = max(gpus, ?) WHERE number = (SELECT max(number) FROM runs)",
                {count_gpus(steering.nodes)});
}

void Store::commit() {
  for (const auto& entry : std::exchange(changed_, {})) put_trial(database_, entry.second);
  if (std::exchange(has_additions_, false)) database_.run("COMMIT");
}

void Store::end(StudyState state) {
  folder_.require_present();
  commit();
  database_.run("UPDATE study SET state = ?", {std::string(to_string(state))});
}

fs::path made_folder(const fs::path& folder) {
  if (std::error_code error; !fs::create_directories(folder, error) && error) {
    throw InvalidInput(fmt::format("cannot write to {}: {}; choose another --out", folder.string(),
                                   error.message()));
  }
  return folder;
}

void sync_commits(const fs::path& folder) {
  // SQLite holds no lock on these files, so opening and closing them here drops none.
  for (const char* suffix : {"-wal", "-journal"}) {
    const fs::path log = database_file(folder) += suffix;
    if (fs::exists(log)) sync_path(log);
  }
}

}  // namespace corral::detail
