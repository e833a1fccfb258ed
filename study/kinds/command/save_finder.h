#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/clock.h"

namespace corral::detail {

/// Files carry this clock's times.
using FileTime = std::chrono::system_clock::time_point;

/// What shows that a file has changed.
struct FileStamp {
  std::string
      match;  ///< The file or folder that `checkpoint.path` names, and that this one is or is in.
  std::uint64_t inode = 0;
  std::uint64_t size_bytes = 0;
  FileTime changed{};
  FileTime created{};

  bool operator==(const FileStamp&) const = default;
};

/// By path, from the folder that holds the matches.
using FileStamps = std::map<std::string, FileStamp>;

/// Works out, from looks at a command's files and from its reports, which states of those files are
/// whole saves. It does no I/O and reads no clock.
///
/// A command trains between two reports, and does not save while it trains. So each interval has a
/// lull: a time in which no file changes or is open for writing. What lies there during that lull
/// is whole, and is the checkpoint of the report before it. A save may have pauses of its own, so
/// the training is known for sure only once the next report has come.
class SaveFinder {
 public:
  /// `files` are those that the command starts with. With `several_writers`, one process may still
  /// be saving when another has reported.
  SaveFinder(FileStamps files, FileTime now, bool several_writers);

  void look(FileStamps files, FileTime now);

  /// Whether it must still be told that no file is open for writing.
  bool awaits_closing() const { return !lulls_.back().closed_at && !unsettled().empty(); }
  void note_closed(FileTime now) { lulls_.back().closed_at = now; }

  /// The files of the matches that have changed since the last whole save. They may not be whole.
  FileStamps unsettled() const { return changed_matches(lulls_.back().files); }

  /// Takes a look that was made just after a report was read. Returns the files of the checkpoint
  /// of the report before that one, or none. The report was printed after `printed_after`. A
  /// reader that has been held up may have seen later saves since then, so that time is no lull.
  FileStamps report(FileStamps files, FileTime now, FileTime printed_after = FileTime::max());

 private:
  /// What one save has written so far.
  struct Save {
    std::set<std::string> paths;
    std::set<std::string>
        names;  ///< Inside their matches, so a numbered folder's files repeat too.
    bool began_before_report = false;
  };

  struct Lull {
    FileStamps files;
    FileTime began{};
    FileTime last_seen{};
    std::optional<FileTime> closed_at{};

    Seconds length() const { return closed_at ? last_seen - *closed_at : Seconds(); }
  };

  static void add(const Lull& before, const Lull& after, Save& save);
  static bool begins_another(const Lull& before, const Lull& after, const Save& save);
  std::optional<std::size_t> find_training(std::size_t count, Seconds interval) const;
  FileStamps changed_matches(const FileStamps& files) const;

  bool several_writers_;
  FileStamps settled_;       ///< As they were during the last training that was found.
  std::vector<Lull> lulls_;  ///< Since the last report. Never empty.
  Save at_report_;           ///< What had been written by the last report, since that training.
};

}  // namespace corral::detail
