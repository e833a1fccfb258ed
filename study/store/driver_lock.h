#pragma once

#include <filesystem>

#include "runtime/open_folder.h"

namespace corral::detail {

/// Makes this process the one driver of a study's folder, until the lock is destroyed or the
/// process dies. It locks a file, which other machines and `is_held` see. In case that is deleted,
/// it also claims an abstract name that stands for the folder's inode.
class DriverLock {
 public:
  /// Throws InvalidInput if the folder has a driver, or cannot be written.
  explicit DriverLock(const OpenFolder& study);

  /// Makes and locks another lock file if this one has been deleted. Throws as the constructor
  /// does.
  void replace_deleted_file(const OpenFolder& study);

  /// Whether the study has a driver. This does not take the lock, so it never keeps a driver out.
  static bool is_held(const std::filesystem::path& study);

 private:
  Fd folder_;  ///< Keeps the number of the inode from being used again.
  Fd claim_;
  Fd file_;
};

}  // namespace corral::detail
