#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/open_folder.h"

namespace corral::detail {

/// The contents of a file, or nothing if it cannot be read. Suits /proc and /sys.
std::optional<std::string> try_read_file(const std::filesystem::path& path);

/// The contents of a file. Throws as `throw_errno` does.
std::string read_file(const std::filesystem::path& path);

/// Fills `bytes` from the file, which must be of just that size. Throws Error.
void read_exactly(const std::filesystem::path& path, std::span<std::byte> bytes);

/// Returns false, with errno set, if not all of `bytes` could be written.
bool write_all(int fd, std::span<const std::byte> bytes);

/// Memory that starts at a multiple of this can be written to a disk without a copy.
inline constexpr std::size_t kDirectAlignment = 4096;

/// Fewer bytes than this gain nothing by that.
inline constexpr std::size_t kLeastDirectBytes = std::size_t{1} << 20U;

/// As `write_all`, for an empty file that is about to be synced. Large, aligned memory goes past
/// the page cache if the file system allows it. Filling the cache would cost more processor time
/// than the write, and would push the trials' data out.
bool write_uncached(int fd, std::span<const std::byte> bytes);

/// The bytes of a file that the user named. Throws InvalidInput if it is unreadable or over the
/// limit. `kind`, such as "study file", describes it in the message.
std::string read_input_file(const std::filesystem::path& path, std::string_view kind,
                            std::size_t limit_bytes);

/// Creates the file, writes all of `bytes` and syncs it.
void write_synced(const std::filesystem::path& path, std::span<const std::byte> bytes);

/// Waits until a file's contents, or a folder's names, are on the disk.
void sync_path(const std::filesystem::path& path);

/// Whether this user has next to no room left in `folder`. It tries to write a small file there,
/// since a quota does not show in the file system's free space. It does not wait for the disk.
bool disk_is_full(const std::filesystem::path& folder);

/// Whether `path` is on a kind of file system that is known to belong to this machine alone. False
/// for network file systems, FUSE, and any kind that corral does not know.
bool is_on_local_disk(const std::filesystem::path& path);

/// A new folder that only this user can enter, removed with all it holds on destruction.
class PrivateFolder {
 public:
  /// The path is short enough to hold Unix sockets, whatever TMPDIR is.
  PrivateFolder();

  /// The path is `stem` followed by six random characters.
  explicit PrivateFolder(const std::filesystem::path& stem);
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder();

  const std::filesystem::path& path() const { return path_; }

  /// As `path`, unless the folder or one above it has been moved since.
  std::filesystem::path location() const { return open_.location(); }

  /// Makes the folder again if it has been deleted. Throws Error if another has taken its name.
  void restore();

  /// Removes the private folders beside this one that a killed process has left behind, if they
  /// hold sockets and nothing else.
  void remove_abandoned() const;

 private:
  std::filesystem::path path_;
  OpenFolder open_;  ///< Holds a shared lock, which shows that the folder's owner is alive.
};

}  // namespace corral::detail
