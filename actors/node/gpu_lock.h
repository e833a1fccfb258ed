#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/fd.h"

namespace corral::detail {

/// Keeps two corral runs, of any users, off one GPU. A lock lasts until the last copies of its
/// descriptors close, so nobody ever unlocks it.
///
/// It has two halves. A `flock` on a file that is named for the GPU's UUID is seen by containers
/// that share the folder. A socket with an abstract name is seen only within one network namespace,
/// but nobody can delete it.
class GpuLocks {
 public:
  /// Uses CORRAL_LOCK_DIR, else /run/lock, else /tmp. A simulated node locks only in the first.
  /// kLeaseFolderVariable goes before all three.
  explicit GpuLocks(bool simulated);

  bool enabled() const { return !folder_.empty(); }
  const std::filesystem::path& folder() const { return folder_; }

  /// Throws InvalidInput unless this user could take the GPU's lock. Creates no file.
  void require_usable(const std::string& uuid) const;

  /// Nothing if another run holds it.
  std::optional<std::vector<Fd>> try_lock(const std::string& uuid) const;

  /// For a lock that is held. If its file has been deleted, makes and locks another.
  std::optional<Fd> replace_deleted_file(const std::string& uuid) const;

  /// Creates no file.
  bool is_held(const std::string& uuid) const;

 private:
  std::optional<Fd> try_lock_file(const std::string& uuid) const;
  std::filesystem::path path_of(std::string uuid) const;
  std::string socket_name(const std::string& uuid) const;

  std::filesystem::path folder_;
  std::filesystem::perms permissions_{};  ///< The folder's, in case it has to be made again.
};

}  // namespace corral::detail
