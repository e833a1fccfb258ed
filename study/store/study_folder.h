#pragma once

#include <filesystem>
#include <string>

#include "runtime/error.h"
#include "runtime/open_folder.h"
#include "study/store/driver_lock.h"

namespace corral::detail {

/// The study's folder has been deleted, or now holds something else.
class FolderGone : public Error {
 public:
  using Error::Error;
};

/// A study's folder as its driver holds it: locked, and reached through a descriptor. So the driver
/// follows a folder that is moved, and never writes into another that has taken its name.
class StudyFolder {
 public:
  /// Makes an empty database file if there is none. Throws InvalidInput if the folder has a driver,
  /// or cannot be written.
  explicit StudyFolder(const std::filesystem::path& name);

  /// The driver writes only below this path. It is of no use to other processes, and
  /// leads nowhere once the folder has been found gone.
  const std::filesystem::path& path() const { return open_.path(); }

  /// Where the folder is now, for other processes and for the user.
  std::filesystem::path location() const { return open_.location(); }

  /// The message, with `location` wherever it has `path`.
  std::string for_the_user(std::string message) const;

  /// Throws FolderGone unless the folder still has the database that it had. Any thread may call
  /// it.
  void require_present() const;

  /// As `require_present`, and locks the folder again if its lock file has been deleted.
  void keep_hold();

 private:
  OpenFolder open_;
  DriverLock lock_;
  Fd database_;
};

}  // namespace corral::detail
