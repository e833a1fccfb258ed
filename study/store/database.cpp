#include "study/store/database.h"

#include <system_error>

#include <fmt/core.h>
#include <sqlite3.h>

#include "runtime/error.h"
#include "runtime/json.h"
#include "runtime/overloaded.h"

namespace corral::detail {
namespace {

constexpr int kBusyTimeoutMs = 10'000;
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

}  // namespace

// The path is made absolute, so that a name that starts with "file:" is not taken for a URI.
Database::Database(const std::filesystem::path& file, Access access)
    : Database(file, std::filesystem::absolute(file),
               access == Access::read ? SQLITE_OPEN_READONLY : kWritable) {}

Database::Database(std::filesystem::path file, const std::string& name, int flags)
    : file_(std::move(file)), connection_(nullptr, sqlite3_close) {
  sqlite3* opened = nullptr;
  const int status = sqlite3_open_v2(name.c_str(), &opened, flags, nullptr);
  connection_.reset(opened);
  if (status != SQLITE_OK) fail();
  sqlite3_busy_timeout(opened, kBusyTimeoutMs);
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
  if (status == SQLITE_IOERR)
    message += ": " + std::generic_category().message(sqlite3_system_errno(connection_.get()));
  if (status == SQLITE_FULL) throw DiskFull(message);
  throw Error(message);
}

}  // namespace corral::detail
