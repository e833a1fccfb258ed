#include "actors/node/gpu_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include <fmt/core.h>

#include "actors/sharing.h"
#include "runtime/abstract_name.h"
#include "runtime/environment.h"
#include "runtime/error.h"
#include "runtime/random.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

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

GpuLocks::GpuLocks(bool simulated)
    : folder_(get_env(kLeaseFolderVariable).value_or(get_env("CORRAL_LOCK_DIR").value_or(""))) {
  if (folder_.empty() && !simulated) folder_ = anyone_may_write("/run/lock") ? "/run/lock" : "/tmp";
  std::error_code ignored;
  permissions_ = fs::status(folder_, ignored).permissions();
}

void GpuLocks::require_usable(const std::string& uuid) const {
  const fs::path file = path_of(uuid);
  if (!enabled() || ::access(file.c_str(), R_OK) == 0 ||
      (errno == ENOENT && ::access(folder_.c_str(), W_OK | X_OK) == 0))
    return;
  throw InvalidInput(fmt::format(
      "cannot open the GPU lock {}: {}; CORRAL_LOCK_DIR must name a folder that exists, "
      "and that all who share the GPUs can write to",
      file.string(), std::generic_category().message(errno)));
}

std::optional<std::vector<Fd>> GpuLocks::try_lock(const std::string& uuid) const {
  std::optional<Fd> socket = claim_abstract_name(socket_name(uuid));
  std::optional<Fd> file = socket ? try_lock_file(uuid) : std::nullopt;
  if (!socket || !file) return std::nullopt;
  std::vector<Fd> halves;
  halves.push_back(std::move(*socket));
  halves.push_back(std::move(*file));
  return halves;
}

std::optional<Fd> GpuLocks::replace_deleted_file(const std::string& uuid) const {
  if (std::error_code ignored; fs::exists(path_of(uuid), ignored)) return std::nullopt;
  try {
    return try_lock_file(uuid);
  } catch (const std::exception&) {
    return std::nullopt;  // The socket still holds, and the next launch reports the cause.
  }
}

bool GpuLocks::is_held(const std::string& uuid) const {
  if (!enabled()) return false;
  const Fd file(::open(path_of(uuid).c_str(), kOpenFlags));
  return (file && ::flock(file.get(), LOCK_SH | LOCK_NB) != 0) ||
         is_abstract_name_claimed(socket_name(uuid));
}

std::optional<Fd> GpuLocks::try_lock_file(const std::string& uuid) const {
  if (fs::create_directories(folder_)) fs::permissions(folder_, permissions_);
  Fd file = open_or_create(path_of(uuid));
  if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  if (errno != EWOULDBLOCK) throw_errno("cannot lock " + path_of(uuid).string());
  return std::nullopt;
}

/// The path is hashed, as a name may take only 107 bytes.
std::string GpuLocks::socket_name(const std::string& uuid) const {
  std::error_code ignored;
  const std::string file = fs::weakly_canonical(fs::absolute(path_of(uuid)), ignored);
  return fmt::format("corral-gpu-{:016x}", Random(0).branch(file).next());
}

std::filesystem::path GpuLocks::path_of(std::string uuid) const {
  std::ranges::replace(uuid, '/', '_');  // Older MIG ids have slashes.
  return folder_ / ("corral-" + uuid + ".lock");
}

}  // namespace corral::detail
