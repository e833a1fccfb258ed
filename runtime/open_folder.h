#pragma once

#include <filesystem>

#include "runtime/fd.h"

namespace corral::detail {

/// A folder that is held by a descriptor, so that it is still found after it has been moved, and is
/// never confused with another that has taken its name. Any thread may use it.
class OpenFolder {
 public:
  /// Throws Error if it cannot be opened.
  explicit OpenFolder(std::filesystem::path name);

  const Fd& fd() const { return fd_; }

  /// Leads to the folder through its descriptor. It is of use only within this process.
  const std::filesystem::path& path() const { return path_; }

  /// Where other processes, and the user, find the folder now. That is the name that it was opened
  /// by, unless it has been moved.
  std::filesystem::path location() const;

 private:
  std::filesystem::path name_;
  Fd fd_;
  std::filesystem::path path_;
};

/// Whether `path` leads to the file that is open.
bool is_same_file(const Fd& open, const std::filesystem::path& path);

}  // namespace corral::detail
