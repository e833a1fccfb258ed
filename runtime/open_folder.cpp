#include "runtime/open_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

namespace corral::detail {

namespace fs = std::filesystem;

OpenFolder::OpenFolder(fs::path name)
    : name_(std::move(name)),
      fd_(Fd::checked(::open(name_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                      "cannot open " + name_.string())),
      path_("/proc/self/fd/" + std::to_string(fd_.get())) {}

fs::path OpenFolder::location() const {
  if (is_same_file(fd_, name_)) return name_;
  std::error_code ignored;
  const fs::path moved = fs::read_symlink(path_, ignored);
  return is_same_file(fd_, moved) ? moved : name_;  // A deleted folder is nowhere.
}

bool is_same_file(const Fd& open, const fs::path& path) {
  struct stat held{};
  struct stat named{};
  return ::fstat(open.get(), &held) == 0 && ::stat(path.c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

}  // namespace corral::detail
