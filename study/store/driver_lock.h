#pragma once

#include <filesystem>

#include "runtime/fd.h"

namespace corral::detail {

/// Makes this process the one driver of a study's folder, until the lock is destroyed or the
/// process dies.
class DriverLock {
 public:
  /// Throws InvalidInput if the folder has a driver, or cannot be written.
  explicit DriverLock(const std::filesystem::path& study);

  /// Whether the study has a driver. This does not take the lock, so it never keeps a driver out.
  static bool is_held(const std::filesystem::path& study);

 private:
  Fd file_;
};

}  // namespace corral::detail
