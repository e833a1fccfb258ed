#pragma once

#include <filesystem>

#include "runtime/fd.h"

/// Copies of a command's checkpoints. The kernel makes them, as reflinks where the file system has
/// those. They are never hard links, since a script may write to a saved file again.

namespace corral::detail {

/// Copies one file piece by piece, so that the caller can attend to other things between pieces.
class FileCopy {
 public:
  /// Makes the folders on the way to `to`. Both throw as `throw_errno` does.
  FileCopy(const std::filesystem::path& from, const std::filesystem::path& to);

  /// Returns false once all has been copied.
  bool copy_piece();

 private:
  std::filesystem::path to_;
  Fd source_;
  Fd target_;
};

/// Copies a file or a folder, with links as links.
void copy_tree(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace corral::detail
