#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "corral/study.h"
#include "study/kinds/command/save_finder.h"

namespace corral::detail {

/// The study's `checkpoint.path`, from the trial's folder, and still with its placeholders. Throws
/// InvalidInput if it could lead out of that folder, or name corral's own files.
std::string save_path_of(const Study& study);

/// Whether a process of this one's keeper has any of the files open for writing.
bool is_open_for_writing(const FileStamps& files);

/// Where one trial's command saves: a file, a folder, or a pattern that matches such.
class SavePath {
 public:
  SavePath(std::filesystem::path trial_folder, const std::filesystem::path& relative);

  /// The folder that holds the matches. A checkpoint's folder has the same layout.
  const std::filesystem::path& base() const { return base_; }

  /// The files and links of all matches, as they are now.
  FileStamps stamps() const;

  /// Nothing if the file is gone.
  std::optional<FileStamp> stamp_of(const std::string& path, const std::string& match) const;

  /// Replaces all matches by those in a checkpoint's folder, and returns the last of them.
  std::filesystem::path restore(const std::filesystem::path& checkpoint) const;

  /// Moves all matches into `folder`, so that the command does not go on from them.
  void set_aside(const std::filesystem::path& folder) const;

 private:
  std::vector<std::string> matches_in(const std::filesystem::path& folder) const;

  std::filesystem::path base_;
  std::vector<std::string> steps_;  ///< From `base_`. The first is the last, or has a wildcard.
};

}  // namespace corral::detail
