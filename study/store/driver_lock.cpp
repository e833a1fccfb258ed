#include "study/store/driver_lock.h"

#include <fcntl.h>

#include <cerrno>
#include <system_error>

#include <fmt/core.h>

#include "runtime/error.h"

namespace corral::detail {
namespace {

constexpr const char* kName = "driver.lock";

struct flock whole_file() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

}  // namespace

DriverLock::DriverLock(const std::filesystem::path& study)
    : file_(::open((study / kName).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  struct flock lock = whole_file();
  if (file_ && ::fcntl(file_.get(), F_OFD_SETLK, &lock) == 0) return;
  const int error = errno;
  if (file_ && (error == EAGAIN || error == EACCES)) {
    throw InvalidInput(
        fmt::format("another corral is running the study in {0}; let it end or stop it first, or "
                    "watch it with: corral status {0}",
                    study.string()));
  }
  if (file_ && (error == ENOLCK || error == ENOSYS || error == EOPNOTSUPP)) {
    throw InvalidInput(fmt::format(
        "the file system of {} has no file locks, which a study needs; choose another --out, or "
        "have it mounted with them (for Lustre, -o flock)",
        study.string()));
  }
  throw InvalidInput(fmt::format("cannot write to {}: {}", study.string(),
                                 std::generic_category().message(error)));
}

bool DriverLock::is_held(const std::filesystem::path& study) {
  const Fd file(::open((study / kName).c_str(), O_RDONLY | O_CLOEXEC));
  struct flock lock = whole_file();
  return file && ::fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

}  // namespace corral::detail
