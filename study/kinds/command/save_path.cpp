#include "study/kinds/command/save_path.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/process/sweep.h"
#include "study/kinds/command/file_copy.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCorralsOwnFile = "manifest.json";

bool has_wildcard(const std::string& step) {
  return step.find_first_of("*?[") != std::string::npos;
}

bool matches(const std::string& pattern, const std::string& name) {
  return ::fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0;
}

FileTime time_of(const statx_timestamp& time) {
  return FileTime(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

/// The command may remove a folder at any moment, and the list is then cut short.
template <class Iterator>
std::vector<fs::directory_entry> entries_of(const fs::path& folder) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (Iterator entry(folder, error); !error && entry != Iterator(); entry.increment(error))
    entries.push_back(*entry);
  return entries;
}

}  // namespace

std::string save_path_of(const Study& study) {
  constexpr std::string_view kOwnFolder = "{trial_dir}/";
  std::string_view given = study.checkpoint.path;
  const bool names_own_folder = given.starts_with(kOwnFolder);
  if (names_own_folder) given.remove_prefix(kOwnFolder.size());
  while (given.ends_with('/')) given.remove_suffix(1);
  const fs::path path = fs::path(given).lexically_normal();
  const bool is_inside = (names_own_folder || study.in_trial_dir) && path.is_relative() &&
                         !path.empty() && path != "." && *path.begin() != ".." &&
                         path.native().find("_dir}") == std::string::npos;
  if (!is_inside) {
    throw InvalidInput(
        "each trial needs a file or folder of its own, so name one inside the trial's folder, as "
        "in "
        "\"{trial_dir}/ckpt.pt\"; for a script that saves to where it runs, set in_trial_dir: "
        "true");
  }
  if (matches(*path.begin(), "rank-0.log") || path.filename() == kCorralsOwnFile ||
      path.filename() == "ranks")
    throw InvalidInput("it would name files of corral's own; have the script save to a folder");
  return path;
}

SavePath::SavePath(fs::path trial_folder, const fs::path& relative)
    : base_(std::move(trial_folder)), steps_(relative.begin(), relative.end()) {
  // A parameter's value is part of the path by now.
  if (relative.is_absolute() || std::ranges::count(steps_, "..") > 0)
    throw InvalidInput("checkpoint.path leads out of the trial's folder: " + relative.string());
  for (; steps_.size() > 1 && !has_wildcard(steps_[0]); steps_.erase(steps_.begin()))
    base_ /= steps_[0];
}

std::vector<std::string> SavePath::matches_in(const fs::path& folder) const {
  std::vector<std::string> found{""};
  for (const std::string& step : steps_) {
    std::vector<std::string> deeper;
    for (const std::string& above : found) {
      for (const auto& entry : entries_of<fs::directory_iterator>(folder / above)) {
        const std::string name = entry.path().filename();
        if (name == step || matches(step, name)) deeper.push_back(fs::path(above) / name);
      }
    }
    found = std::move(deeper);
  }
  return found;
}

FileStamps SavePath::stamps() const {
  FileStamps files;
  const auto add = [&](const std::string& path, const std::string& match) {
    if (const std::optional<FileStamp> stamp = stamp_of(path, match)) files[path] = *stamp;
  };
  for (const std::string& match : matches_in(base_)) {
    add(match, match);
    for (const auto& entry : entries_of<fs::recursive_directory_iterator>(base_ / match))
      add(entry.path().lexically_relative(base_), match);
  }
  return files;
}

/// A match that is a link, such as "last.ckpt", counts as what it leads to.
std::optional<FileStamp> SavePath::stamp_of(const std::string& path,
                                            const std::string& match) const {
  struct statx file{};
  if (::statx(AT_FDCWD, (base_ / path).c_str(), path == match ? 0 : AT_SYMLINK_NOFOLLOW,
              STATX_BASIC_STATS | STATX_BTIME, &file) != 0 ||
      (!S_ISREG(file.stx_mode) && !S_ISLNK(file.stx_mode)))
    return std::nullopt;
  return FileStamp{match, file.stx_ino, file.stx_size, time_of(file.stx_mtime),
                   (file.stx_mask & STATX_BTIME) == 0 ? FileTime() : time_of(file.stx_btime)};
}

bool is_open_for_writing(const FileStamps& files) {
  std::set<std::uint64_t> inodes;
  for (const auto& entry : files) inodes.insert(entry.second.inode);
  for (const pid_t process : descendants_of(::getppid())) {
    for (const auto& descriptor :
         entries_of<fs::directory_iterator>(fmt::format("/proc/{}/fd", process))) {
      // The mode of the link is that of the descriptor.
      struct stat link{};
      struct stat file{};
      if (::lstat(descriptor.path().c_str(), &link) == 0 && (link.st_mode & S_IWUSR) != 0 &&
          ::stat(descriptor.path().c_str(), &file) == 0 && S_ISREG(file.st_mode) &&
          inodes.contains(file.st_ino))
        return true;
    }
  }
  return false;
}

fs::path SavePath::restore(const fs::path& checkpoint) const {
  for (const std::string& match : matches_in(base_)) fs::remove_all(base_ / match);
  const bool is_pattern = has_wildcard(steps_[0]);
  for (const auto& entry : fs::directory_iterator(checkpoint)) {
    const fs::path name = entry.path().filename();
    // A donor's file may be named for its own id or values.
    if (name != kCorralsOwnFile)
      copy_tree(entry.path(), base_ / (is_pattern ? name : fs::path(steps_[0])));
  }
  const std::vector<std::string> restored = matches_in(base_);
  if (restored.empty()) {
    throw InvalidInput(fmt::format("the checkpoint {} has nothing that checkpoint.path matches",
                                   checkpoint.string()));
  }
  return base_ / std::ranges::max(restored, [](const std::string& one, const std::string& other) {
           return ::strverscmp(one.c_str(), other.c_str()) < 0;
         });
}

void SavePath::set_aside(const fs::path& folder) const {
  for (const std::string& match : matches_in(base_)) {
    fs::create_directories((folder / match).parent_path());
    fs::remove_all(folder / match);
    fs::rename(base_ / match, folder / match);
  }
}

}  // namespace corral::detail
