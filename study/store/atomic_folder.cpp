#include "study/store/atomic_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "runtime/error.h"
#include "runtime/files.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

void write_draft(FileSystem& disk, const fs::path& draft,
                 const std::function<void(const AddFile&)>& fill) {
  disk.create_folders(draft);
  std::set<fs::path> folders{draft};
  fill([&](const fs::path& relative, std::span<const std::byte> bytes) {
    const fs::path file = draft / relative;
    if (!folders.contains(file.parent_path())) disk.create_folders(file.parent_path());
    for (fs::path above = file.parent_path(); folders.insert(above).second;)
      above = above.parent_path();
    disk.sync_file(file, disk.write_file(file, bytes));
  });
  for (const fs::path& folder : folders) disk.sync_folder(folder);
}

}  // namespace

bool FileSystem::exists(const fs::path& path) { return fs::exists(path); }

void FileSystem::create_folders(const fs::path& folder) { fs::create_directories(folder); }

Fd FileSystem::write_file(const fs::path& file, std::span<const std::byte> bytes) {
  Fd open(::open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!open || !write_uncached(open.get(), bytes)) throw_errno("cannot write " + file.string());
  return open;
}

void FileSystem::sync_file(const fs::path& file, const Fd& open) {
  if (::fsync(open.get()) != 0) throw_errno("cannot write " + file.string());
}

void FileSystem::sync_folder(const fs::path& folder) { sync_path(folder); }

void FileSystem::rename(const fs::path& from, const fs::path& to) { fs::rename(from, to); }

void FileSystem::remove_all(const fs::path& path) { fs::remove_all(path); }

void write_folder_atomically(FileSystem& disk, const fs::path& root, const fs::path& folder,
                             const std::function<void(const AddFile&)>& fill) {
  const fs::path draft = folder.parent_path() / ".writing";
  disk.remove_all(draft);
  try {
    write_draft(disk, draft, fill);
  } catch (const std::exception&) {
    try {
      disk.remove_all(draft);          // On a full disk, this leaves room for the study's database.
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first error says more.
    }
    throw;
  }
  publish_folder(disk, root, draft, folder);
}

void publish_folder(FileSystem& disk, const fs::path& root, const fs::path& draft,
                    const fs::path& folder) {
  remove_folder_atomically(disk, folder);
  disk.rename(draft, folder);
  for (fs::path above = folder; above != root && above.has_relative_path();) {
    above = above.parent_path();
    disk.sync_folder(above.empty() ? "." : above);
  }
}

void remove_folder_atomically(FileSystem& disk, const fs::path& folder) {
  if (!disk.exists(folder)) return;
  const fs::path trash = folder.parent_path() / ".removing";
  disk.remove_all(trash);
  disk.rename(folder, trash);
  // Without this sync, a power cut could keep the deletions below and lose the rename.
  disk.sync_folder(folder.parent_path());
  disk.remove_all(trash);
}

}  // namespace corral::detail
