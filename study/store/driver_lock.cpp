#include "study/store/driver_lock.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>
#include <thread>

#include <fmt/core.h>

#include "runtime/abstract_name.h"
#include "runtime/error.h"

namespace corral::detail {
namespace {

constexpr const char* kName = "driver.lock";

struct flock whole_file() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

[[noreturn]] void throw_has_driver(const OpenFolder& study) {
  throw InvalidInput(
      fmt::format("another corral is running the study in {0}; let it end or stop it first, or "
                  "watch it with: corral status {0}",
                  study.location().string()));
}

Fd lock_file(const OpenFolder& study) {
  Fd file(::open((study.path() / kName).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  struct flock lock = whole_file();
  if (file && ::fcntl(file.get(), F_OFD_SETLK, &lock) == 0) return file;
  const int error = errno;
  if (file && (error == EAGAIN || error == EACCES)) throw_has_driver(study);
  if (file && (error == ENOLCK || error == ENOSYS || error == EOPNOTSUPP)) {
    throw InvalidInput(fmt::format(
        "the file system of {} has no file locks, which a study needs; choose another --out, or "
        "have it mounted with them (for Lustre, -o flock)",
        study.location().string()));
  }
  throw InvalidInput(fmt::format("cannot write to {}: {}", study.location().string(),
                                 std::generic_category().message(error)));
}

/// It waits a moment, which a driver whose folder has just been emptied needs to notice that and
/// let go.
Fd claim_folder(const OpenFolder& study) {
  struct stat folder{};
  if (::fstat(study.fd().get(), &folder) != 0) throw_errno(study.location().string());
  const std::string name = fmt::format("corral-study-{}-{}", folder.st_dev, folder.st_ino);
  for (const TimePoint deadline = deadline_after(Seconds(2));;) {
    if (std::optional<Fd> claim = claim_abstract_name(name)) return std::move(*claim);
    if (Clock::now() > deadline || DriverLock::is_held(study.path())) throw_has_driver(study);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace

DriverLock::DriverLock(const OpenFolder& study)
    : folder_(study.fd().duplicate()), claim_(claim_folder(study)), file_(lock_file(study)) {}

void DriverLock::replace_deleted_file(const OpenFolder& study) {
  if (!is_same_file(file_, study.path() / kName)) file_ = lock_file(study);
}

bool DriverLock::is_held(const std::filesystem::path& study) {
  const Fd file(::open((study / kName).c_str(), O_RDONLY | O_CLOEXEC));
  struct flock lock = whole_file();
  return file && ::fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

}  // namespace corral::detail
