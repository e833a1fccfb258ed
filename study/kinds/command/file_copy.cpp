#include "study/kinds/command/file_copy.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "runtime/error.h"

namespace corral::detail {

namespace fs = std::filesystem;

FileCopy::FileCopy(const fs::path& from, const fs::path& to)
    : to_(to),
      source_(
          Fd::checked(::open(from.c_str(), O_RDONLY | O_CLOEXEC), "cannot read " + from.string())) {
  fs::create_directories(to.parent_path());
  target_ = Fd::checked(::open(to.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                        "cannot write " + to.string());
}

bool FileCopy::copy_piece() {
  constexpr std::size_t kPieceBytes = std::size_t{8} << 20U;
  ssize_t count = ::copy_file_range(source_.get(), nullptr, target_.get(), nullptr, kPieceBytes, 0);
  // The trial's folder may have a link to another file system.
  if (count < 0 && errno == EXDEV)
    count = ::sendfile(target_.get(), source_.get(), nullptr, kPieceBytes);
  if (count < 0 && errno != EINTR) throw_errno("cannot write " + to_.string());
  return count != 0;
}

void copy_tree(const fs::path& from, const fs::path& to) {
  fs::create_directories(to.parent_path());
  if (fs::is_symlink(from)) {
    fs::copy_symlink(from, to);
  } else if (fs::is_directory(from)) {
    for (const auto& entry : fs::directory_iterator(from))
      copy_tree(entry.path(), to / entry.path().filename());
  } else {
    for (FileCopy copy(from, to); copy.copy_piece();) {
    }
  }
}

}  // namespace corral::detail
