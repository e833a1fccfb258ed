#include "study/store/database.h"

#include <unistd.h>

#include <system_error>
#include <thread>

#include <fmt/core.h>
#include <sqlite3.h>

#include "runtime/error.h"
#include "runtime/error_stream.h"
#include "runtime/json.h"
#include "runtime/overloaded.h"
#include "study/interrupt.h"
#include "study/store/layout.h"

namespace corral::detail {
namespace {

constexpr int kWritable = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE;

int bind(sqlite3_stmt* statement, int index, const Value& value) {
  const auto bind_text = [&](const std::string& text) {
    return sqlite3_bind_text64(statement, index, text.data(), text.size(), SQLITE_TRANSIENT,
                               SQLITE_UTF8);
  };
  return std::visit(
      Overloaded{[&](std::monostate) { return sqlite3_bind_null(statement, index); },
                 [&](bool flag) { return sqlite3_bind_int(statement, index, flag ? 1 : 0); },
                 [&](std::int64_t number) { return sqlite3_bind_int64(statement, index, number); },
                 [&](double number) { return sqlite3_bind_double(statement, index, number); },
                 bind_text, [&](const auto& /*list_or_map*/) { return bind_text(to_json(value)); }},
      value.variant());
}

Value column(sqlite3_stmt* statement, int index) {
  switch (sqlite3_column_type(statement, index)) {
    case SQLITE_NULL:
      return {};
    case SQLITE_INTEGER:
      return sqlite3_column_int64(statement, index);
    case SQLITE_FLOAT:
      return sqlite3_column_double(statement, index);
    default: {
      const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, index));
      return std::string(text, sqlite3_column_bytes(statement, index));
    }
  }
}

/// SQLite's usual file system, except that it takes a path as it is. The usual one resolves links,
/// and so would go on using the folder's old name after a move.
const char* file_system_that_keeps_paths() {
  static sqlite3_vfs vfs = [] {
    sqlite3_vfs copy = *sqlite3_vfs_find(nullptr);
    copy.zName = "corral";
    copy.xFullPathname = [](sqlite3_vfs*, const char* path, int size, char* full) {
      sqlite3_snprintf(size, full, "%s", path);
      return SQLITE_OK;
    };
    return copy;
  }();
  sqlite3_vfs_register(&vfs, /*makeDflt=*/0);
  return vfs.zName;
}

constexpr const char* kHeldByAnother =
    "another program holds it, such as a notebook with an open query or a database browser with "
    "unsaved changes; close it there";

}  // namespace

// The path is made absolute, so that a name that starts with "file:" is not taken for a URI.
Database::Database(const std::filesystem::path& file, Access access)
    : Database(file, std::filesystem::absolute(file),
               access == Access::read ? SQLITE_OPEN_READONLY : kWritable) {}

Database::Database(const StudyFolder& folder)
    : Database(database_file(folder.location()), database_file(folder.path()),
               SQLITE_OPEN_READWRITE, file_system_that_keeps_paths()) {
  // SQLite settles for reading in silence.
  if (::access(database_file(folder.path()).c_str(), W_OK) != 0) {
    throw InvalidInput(
        fmt::format("cannot write {}: {}", file_.string(), std::generic_category().message(errno)));
  }
}

Database::Database(std::filesystem::path file, const std::string& name, int flags,
                   const char* file_system)
    : file_(std::move(file)),
      waiting_(std::make_unique<Waiting>(file_)),
      connection_(nullptr, sqlite3_close) {
  sqlite3* opened = nullptr;
  const int status = sqlite3_open_v2(name.c_str(), &opened, flags, file_system);
  connection_.reset(opened);
  if (status != SQLITE_OK) fail();
  sqlite3_busy_handler(opened, keep_waiting, waiting_.get());
}

int Database::keep_waiting(void* waiting, int earlier_calls) {
  constexpr Seconds kQuietWait{2};
  constexpr int kLongestPauseMs = 50;
  Waiting& wait = *static_cast<Waiting*>(waiting);
  if (earlier_calls == 0) wait = {wait.file, wait.patience, Clock::now()};
  const Seconds waited = Clock::now() - wait.since;
  if (waited >= wait.patience || (waited > kQuietWait && Interrupt::ends_waiting())) return 0;
  if (waited > kQuietWait && !std::exchange(wait.is_announced, true))
    queue_for_stderr(
        fmt::format("corral: waiting for {}: {}\n", wait.file.string(), kHeldByAnother));
  std::this_thread::sleep_for(
      std::chrono::milliseconds(std::min(earlier_calls + 1, kLongestPauseMs)));
  return 1;
}

void Database::run(const std::string& sql, const std::vector<Value>& parameters) {
  each(sql, parameters, [](const Config&) {});
}

void Database::run_script(const char* sql) {
  if (sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr) != SQLITE_OK) fail();
}

void Database::put(std::string_view verb, std::string_view table, Cells cells) {
  std::string columns;
  std::string placeholders;
  std::vector<Value> values;
  values.reserve(cells.size());
  for (auto& [name, value] : cells) {
    columns.append(values.empty() ? "" : ", ").append(name);
    placeholders += values.empty() ? "?" : ", ?";
    values.push_back(std::move(value));
  }
  run(fmt::format("{} INTO {} ({}) VALUES ({})", verb, table, columns, placeholders), values);
}

Config Database::one(const std::string& sql) {
  Config last;
  each(sql, {}, [&](const Config& row) { last = row; });
  return last;
}

void Database::each(const std::string& sql, const std::vector<Value>& parameters,
                    const std::function<void(const Config&)>& take) {
  const Statement statement(prepared(sql), sqlite3_reset);
  for (int i = 0; i < std::ssize(parameters); ++i) {
    if (bind(statement.get(), i + 1, parameters[i]) != SQLITE_OK) fail();
  }

  for (int status = sqlite3_step(statement.get()); status != SQLITE_DONE;
       status = sqlite3_step(statement.get())) {
    if (status != SQLITE_ROW) fail();
    Value::Map row;
    for (int i = 0; i < sqlite3_column_count(statement.get()); ++i)
      row.emplace(sqlite3_column_name(statement.get(), i), column(statement.get(), i));
    take(Config(std::move(row)));
  }
}

bool Database::awaits_rollback() {
  sqlite3_exec(connection_.get(), "PRAGMA schema_version", nullptr, nullptr, nullptr);
  return sqlite3_extended_errcode(connection_.get()) == SQLITE_READONLY_ROLLBACK;
}

Database Database::snapshot() {
  Database copy(file_, "", kWritable);  // An empty name opens a temporary database.
  sqlite3_backup* backup =
      sqlite3_backup_init(copy.connection_.get(), "main", connection_.get(), "main");
  if (backup == nullptr) copy.fail();
  const int status = sqlite3_backup_step(backup, -1);
  sqlite3_backup_finish(backup);
  if (status != SQLITE_DONE)
    throw Error(fmt::format("{}: {}", file_.string(), sqlite3_errstr(status)));
  return copy;
}

sqlite3_stmt* Database::prepared(const std::string& sql) {
  if (const auto found = statements_.find(sql); found != statements_.end())
    return found->second.get();
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &statement, nullptr) != SQLITE_OK)
    fail();
  statements_.emplace(sql, Statement(statement, sqlite3_finalize));
  return statement;
}

void Database::fail() const {
  std::string message = fmt::format("{}: {}", file_.string(), sqlite3_errmsg(connection_.get()));
  const int status = sqlite3_errcode(connection_.get());
  if (status == SQLITE_BUSY) message += fmt::format(": {}", kHeldByAnother);
  const int code = sqlite3_system_errno(connection_.get());
  if ((status == SQLITE_IOERR || status == SQLITE_CANTOPEN) && code != 0)
    message += ": " + std::generic_category().message(code);
  if (sqlite3_extended_errcode(connection_.get()) == SQLITE_READONLY_DIRECTORY)
    message += ": its folder: " + std::generic_category().message(EACCES);
  if (status == SQLITE_FULL) throw DiskFull(message);
  throw Error(message);
}

}  // namespace corral::detail
