#include "actors/node/gpu_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "runtime/environment.h"
#include "runtime/error.h"

namespace corral::detail {
namespace {

// flock needs no write access, so another user's file will do. The folder is everyone's, so what
// is found there is neither followed nor waited for.
constexpr int kOpenFlags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

/// Judged by the mode and not by access(), so that root and other users agree.
bool anyone_may_write(const char* folder) {
  struct stat status{};
  return ::stat(folder, &status) == 0 && (status.st_mode & S_IWOTH) != 0;
}

Fd open_or_create(const std::filesystem::path& path) {
  // O_CREAT alone fails on another user's file under fs.protected_regular.
  Fd created(::open(path.c_str(), kOpenFlags | O_CREAT | O_EXCL, 0444));
  if (created) {
    ::fchmod(created.get(), 0444);  // Whatever the umask.
    return created;
  }
  return Fd::checked(
      errno == EEXIST ? ::open(path.c_str(), kOpenFlags) : -1,
      "cannot open the GPU lock " + path.string() + " (CORRAL_LOCK_DIR names another folder)");
}

}  // namespace

GpuLocks::GpuLocks(bool simulated) : folder_(get_env("CORRAL_LOCK_DIR").value_or("")) {
  if (folder_.empty() && !simulated) folder_ = anyone_may_write("/run/lock") ? "/run/lock" : "/tmp";
}

std::optional<Fd> GpuLocks::try_lock(const std::string& uuid) const {
  Fd file = open_or_create(path_of(uuid));
  if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  if (errno != EWOULDBLOCK) throw_errno("cannot lock " + path_of(uuid).string());
  return std::nullopt;
}

bool GpuLocks::is_held(const std::string& uuid) const {
  if (!enabled()) return false;
  const Fd file(::open(path_of(uuid).c_str(), kOpenFlags));
  return file && ::flock(file.get(), LOCK_SH | LOCK_NB) != 0;
}

std::filesystem::path GpuLocks::path_of(std::string uuid) const {
  std::ranges::replace(uuid, '/', '_');  // Older MIG ids have slashes.
  return folder_ / ("corral-" + uuid + ".lock");
}

}  // namespace corral::detail
