#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>

#include "runtime/fd.h"

/// Writes and removes a folder of files so that, whatever fails and whenever the power is cut, a
/// folder of that name either is whole or does not exist. The work is done in the sibling folders
/// ".writing" and ".removing", so only one thread at a time may work below one parent.

namespace corral::detail {

/// The file system operations that this takes. Tests override them to inject faults. All throw on
/// failure, and none makes its change durable before the matching sync.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual bool exists(const std::filesystem::path& path);
  virtual void create_folders(const std::filesystem::path& folder);

  /// Creates the file with these contents, and returns it open for `sync_file`.
  virtual Fd write_file(const std::filesystem::path& file, std::span<const std::byte> bytes);
  virtual void sync_file(const std::filesystem::path& file, const Fd& open);

  /// Makes the names in the folder durable, but not what they refer to.
  virtual void sync_folder(const std::filesystem::path& folder);
  virtual void rename(const std::filesystem::path& from, const std::filesystem::path& to);

  /// Does nothing if there is no such path.
  virtual void remove_all(const std::filesystem::path& path);
};

/// Adds a file to the folder that is being written. Its path is relative to that folder.
using AddFile = std::function<void(const std::filesystem::path&, std::span<const std::byte>)>;

/// Replaces `folder` by one with the files that `fill` adds. On return it survives a power cut,
/// provided that `root`, which is one of its ancestors, does.
void write_folder_atomically(FileSystem& disk, const std::filesystem::path& root,
                             const std::filesystem::path& folder,
                             const std::function<void(const AddFile&)>& fill);

/// As `write_folder_atomically`, for a `draft` beside the folder that is whole and synced already.
void publish_folder(FileSystem& disk, const std::filesystem::path& root,
                    const std::filesystem::path& draft, const std::filesystem::path& folder);

/// Does nothing if there is no such folder.
void remove_folder_atomically(FileSystem& disk, const std::filesystem::path& folder);

}  // namespace corral::detail
