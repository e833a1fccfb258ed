#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "corral/config.h"
#include "runtime/clock.h"
#include "study/store/study_folder.h"

struct sqlite3;
struct sqlite3_stmt;

namespace corral::detail {

/// A SQLite connection. Values only ever reach it as bound parameters. Methods throw Error.
class Database {
 public:
  enum class Access : std::uint8_t { read, write };

  /// A row to write: the name of each column, with its value.
  using Cells = std::vector<std::pair<std::string_view, Value>>;

  Database(const std::filesystem::path& file, Access access);

  /// The driver's connection, which reaches the file and its journals through the folder's
  /// descriptor.
  explicit Database(const StudyFolder& folder);

  /// How long a statement waits for another program's lock: ten seconds at first. A longer wait
  /// than two is announced on stderr, and Ctrl-C ends it.
  void set_patience(Seconds patience) { waiting_->patience = patience; }

  /// Runs one statement, which is prepared once. A list or map is bound as JSON.
  void run(const std::string& sql, const std::vector<Value>& parameters = {});

  /// Runs several statements that are separated by semicolons and have no parameters.
  void run_script(const char* sql);

  /// Adds a row to `table`. `replace` first deletes any row that has the same primary key.
  void insert(std::string_view table, Cells cells) { put("INSERT", table, std::move(cells)); }
  void replace(std::string_view table, Cells cells) { put("REPLACE", table, std::move(cells)); }

  /// Runs a query as `run` does, and calls `take` with each row, keyed by column name.
  void each(const std::string& sql, const std::vector<Value>& parameters,
            const std::function<void(const Config&)>& take);

  /// Runs a query and returns its last row, or an empty Config if it has none.
  Config one(const std::string& sql);

  /// Whether a writer was killed in mid-commit, which a connection that only reads cannot undo.
  bool awaits_rollback();

  /// A private copy of all that has been committed.
  Database snapshot();

 private:
  using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

  struct Waiting {
    std::filesystem::path file;
    Seconds patience{10};
    TimePoint since{};
    bool is_announced = false;
  };

  Database(std::filesystem::path file, const std::string& name, int flags,
           const char* file_system = nullptr);

  static int keep_waiting(void* waiting, int earlier_calls);

  void put(std::string_view verb, std::string_view table, Cells cells);
  sqlite3_stmt* prepared(const std::string& sql);
  [[noreturn]] void fail() const;

  std::filesystem::path file_;  ///< For messages.
  std::unique_ptr<Waiting> waiting_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
  std::map<std::string, Statement> statements_;
};

}  // namespace corral::detail
