#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "corral/config.h"

struct sqlite3;
struct sqlite3_stmt;

namespace corral::detail {

/// A SQLite connection. Values only ever reach it as bound parameters. Methods throw Error.
class Database {
 public:
  enum class Access : std::uint8_t { read, write };

  Database(const std::filesystem::path& file, Access access);

  /// Runs one statement, which is prepared once. A list or map is bound as JSON.
  void run(const std::string& sql, const std::vector<Value>& parameters = {});

  /// As `run`, and hands over each row, by column name.
  void each(const std::string& sql, const std::vector<Value>& parameters,
            const std::function<void(const Config&)>& take);

  /// The last row of a query that has one.
  Config one(const std::string& sql);

  /// Whether a writer was killed in mid-commit, which a connection that only reads cannot undo.
  bool awaits_rollback();

  /// A private copy of all that has been committed.
  Database snapshot();

 private:
  using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

  Database(std::filesystem::path file, const std::string& name, int flags);

  sqlite3_stmt* prepared(const std::string& sql);
  [[noreturn]] void fail() const;

  std::filesystem::path file_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
  std::map<std::string, Statement> statements_;
};

}  // namespace corral::detail
