#pragma once

#include <list>

#include "study/kinds/command/file_copy.h"
#include "study/kinds/command/save_path.h"

namespace corral::detail {

/// Watches where a command saves, and copies its saves before it overwrites them. A save is known
/// to be whole only when the next may already have begun, so each that might be is copied at once.
class SaveWatcher {
 public:
  /// Each copy is a new folder whose path is `stem` and a number. Make it before the command
  /// starts.
  SaveWatcher(SavePath path, std::filesystem::path stem, bool several_writers);
  SaveWatcher(const SaveWatcher&) = delete;
  SaveWatcher& operator=(const SaveWatcher&) = delete;
  ~SaveWatcher() { drop_copies(); }

  /// Looks at the files if that is due, and copies a piece if a checkpoint `is_wanted`. Returns how
  /// soon it should be called again. Read all of the command's output between two calls.
  Seconds work(bool is_wanted);

  /// Call it as soon as a report has been read. As SaveFinder::report.
  FileStamps report();

  /// When every rank has exited: the files that have been saved since the last training.
  FileStamps last_save();

  /// Finishes the copy of these files, and returns the name of its folder, which is the caller's
  /// from then on. Empty if there are none, or if they have changed before they could be copied.
  std::string take(const FileStamps& files);

 private:
  struct Copy {
    FileStamps files;
    std::filesystem::path folder;
    FileStamps left;
    std::optional<FileCopy> in_hand{};  ///< The first of `left`.
    bool is_spoilt = false;
  };

  Copy& copy_of(const FileStamps& files);
  bool copy_piece(Copy& copy) const;
  void drop_copies();

  SavePath path_;
  std::filesystem::path stem_;
  SaveFinder finder_;
  TimePoint next_look_;
  FileTime last_work_{};
  FileTime read_until_{};  ///< What the command printed before this has been read.
  std::list<Copy> copies_;
  int copies_made_ = 0;
};

}  // namespace corral::detail
