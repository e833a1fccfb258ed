#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace corral::detail {

/// The contents of a file, or nothing if it cannot be read. Suits /proc and /sys.
std::optional<std::string> try_read_file(const std::filesystem::path& path);

/// Reads a text file as people save it: UTF-8 or UTF-16, with or without a byte-order mark, with
/// any line ends. Returns UTF-8 with "\n". Throws InvalidInput if the file is unreadable, binary
/// or over the limit; `kind` names it in the message.
std::string read_text_file(const std::filesystem::path& path, std::string_view kind,
                           std::size_t limit_bytes);

/// Creates the file, writes all of `bytes` and syncs it.
void write_synced(const std::filesystem::path& path, std::span<const std::byte> bytes);

void sync_folder(const std::filesystem::path& path);

/// A new folder that only this user can enter, removed with all it holds on destruction.
class PrivateFolder {
 public:
  /// Its path is short enough to hold Unix sockets, whatever TMPDIR is.
  PrivateFolder();
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace corral::detail
