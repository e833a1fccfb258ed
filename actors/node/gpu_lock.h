#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "runtime/fd.h"

namespace corral::detail {

/// Keeps two corral runs, of any users, off one GPU: a `flock` on a file named for its UUID. The
/// lock lasts until the last copy of its descriptor closes, so nobody ever unlocks it.
class GpuLocks {
 public:
  /// Uses CORRAL_LOCK_DIR, else /run/lock, else /tmp. A simulated node locks only in the first.
  explicit GpuLocks(bool simulated);

  bool enabled() const { return !folder_.empty(); }
  const std::filesystem::path& folder() const { return folder_; }

  /// Nothing if another run holds it.
  std::optional<Fd> try_lock(const std::string& uuid) const;

  /// Creates no file.
  bool is_held(const std::string& uuid) const;

 private:
  std::filesystem::path path_of(std::string uuid) const;

  std::filesystem::path folder_;
};

}  // namespace corral::detail
