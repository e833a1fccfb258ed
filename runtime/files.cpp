#include "runtime/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <limits>
#include <system_error>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/fd.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

/// Reads the file, but stops within one chunk of passing `limit_bytes`. On failure errno is set.
std::optional<std::string> read_up_to(const std::filesystem::path& path, std::size_t limit_bytes) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string contents;
  std::array<char, 16384> chunk{};
  while (contents.size() <= limit_bytes) {
    const ssize_t count = ::read(file.get(), chunk.data(), chunk.size());
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) contents.append(chunk.data(), count);
  }
  return contents;
}

std::filesystem::path short_temporary_folder() {
  constexpr std::size_t kLongest = 60;  // A socket's whole path may take 107 bytes.
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
  return error || folder.is_relative() || folder.native().size() > kLongest ? "/tmp" : folder;
}

std::filesystem::path make_unique_folder(const std::filesystem::path& stem) {
  std::string pattern = stem.string() + "XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr)
    throw_errno("cannot make a folder in " + stem.parent_path().string());
  return pattern;
}

OpenFolder open_as_in_use(const std::filesystem::path& path) {
  OpenFolder folder(path);
  ::flock(folder.fd().get(), LOCK_SH);
  return folder;
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  std::optional<std::string> contents = try_read_file(path);
  if (!contents) throw_errno("cannot read " + path.string());
  return *std::move(contents);
}

std::optional<std::string> try_read_file(const std::filesystem::path& path) {
  return read_up_to(path, std::numeric_limits<std::size_t>::max());
}

std::string read_input_file(const std::filesystem::path& path, std::string_view kind,
                            std::size_t limit_bytes) {
  std::optional<std::string> text = read_up_to(path, limit_bytes);
  if (!text) {
    throw InvalidInput(fmt::format("cannot read the {} {}: {}", kind, path.string(),
                                   std::generic_category().message(errno)));
  }
  if (text->size() > limit_bytes) {
    throw InvalidInput(
        fmt::format("{}: a {} may hold at most {}; check that this is the right file",
                    path.string(), kind, format_bytes(limit_bytes)));
  }
  return *std::move(text);
}

void read_exactly(const std::filesystem::path& path, std::span<std::byte> bytes) {
  const std::string operation = "cannot read " + path.string();
  const Fd file = Fd::checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC), operation);
  const auto read_some = [&](std::span<std::byte> into) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(file.get(), into.data(), into.size()));
    if (count < 0) throw_errno(operation);
    return static_cast<std::size_t>(count);
  };
  std::span<std::byte> rest = bytes;
  for (std::size_t count = 1; count > 0 && !rest.empty(); rest = rest.subspan(count))
    count = read_some(rest);
  if (std::array<std::byte, 1> beyond{}; !rest.empty() || read_some(beyond) > 0) {
    throw Error(
        fmt::format("{} does not hold the {} bytes that it should", path.string(), bytes.size()));
  }
}

bool write_all(int fd, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes = bytes.subspan(count);
  }
  return true;
}

bool write_uncached(int fd, std::span<const std::byte> bytes) {
  const bool suits = bytes.size() >= kLeastDirectBytes &&
                     reinterpret_cast<std::uintptr_t>(bytes.data()) % kDirectAlignment == 0;
  if (suits && ::fcntl(fd, F_SETFL, O_DIRECT) == 0) {
    // Whatever this does not write, for whatever reason, is written in the usual way.
    while (bytes.size() >= kDirectAlignment) {
      const ssize_t count =
          ::write(fd, bytes.data(), bytes.size() - (bytes.size() % kDirectAlignment));
      if (count <= 0) break;
      bytes = bytes.subspan(count);
    }
    ::fcntl(fd, F_SETFL, 0);
  }
  return write_all(fd, bytes);
}

void write_synced(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  const std::string operation = "cannot write " + path.string();
  const Fd file =
      Fd::checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), operation);
  if (!write_uncached(file.get(), bytes) || ::fsync(file.get()) != 0) throw_errno(operation);
}

void sync_path(const std::filesystem::path& path) {
  const std::string operation = "cannot sync " + path.string();
  const Fd file = Fd::checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC), operation);
  if (::fsync(file.get()) != 0) throw_errno(operation);
}

bool disk_is_full(const std::filesystem::path& folder) {
  constexpr std::size_t kLeastBytes = std::size_t{64} << 10U;
  const std::filesystem::path file = folder / ".room";
  const std::vector<std::byte> bytes(kLeastBytes, std::byte{1});
  const Fd open(::open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  // NFS reports a failed write only when a descriptor of the file is closed.
  const bool is_written = open && write_all(open.get(), bytes) && ::close(::dup(open.get())) == 0;
  const bool full = !is_written && (errno == ENOSPC || errno == EDQUOT);
  ::unlink(file.c_str());
  return full;
}

bool is_on_local_disk(const std::filesystem::path& path) {
  constexpr std::array<std::uint32_t, 8> kMagicNumbers{
      0x0000ef53,  // ext2, ext3 and ext4
      0x58465342,  // XFS
      0x9123683e,  // Btrfs
      0x2fc12fc1,  // ZFS
      0xf2f52010,  // F2FS
      0xca451a4e,  // bcachefs
      0x01021994,  // tmpfs
      0x794c7630,  // overlayfs, whose writable layer must be on a local file system
  };
  struct statfs status{};
  return ::statfs(path.c_str(), &status) == 0 &&
         std::ranges::count(kMagicNumbers, static_cast<std::uint32_t>(status.f_type)) > 0;
}

PrivateFolder::PrivateFolder() : PrivateFolder(short_temporary_folder() / "corral-") {}

PrivateFolder::PrivateFolder(const std::filesystem::path& stem)
    : path_(make_unique_folder(stem)), open_(open_as_in_use(path_)) {}

void PrivateFolder::restore() {
  if (is_same_file(open_.fd(), path_)) return;
  std::filesystem::create_directories(path_.parent_path());
  if (::mkdir(path_.c_str(), 0700) != 0)
    throw_errno(path_.string() + " has been deleted, and cannot be made again");
  open_ = open_as_in_use(path_);
}

void PrivateFolder::remove_abandoned() const {
  namespace fs = std::filesystem;
  std::error_code error;
  for (fs::directory_iterator sibling(path_.parent_path(), error), end; sibling != end;
       sibling.increment(error)) {
    const fs::path& path = sibling->path();
    if (!path.filename().native().starts_with("corral-") ||
        path.native().size() != path_.native().size())
      continue;
    const Fd folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat status{};
    if (::fstat(folder.get(), &status) != 0 || status.st_uid != ::geteuid() ||
        ::flock(folder.get(), LOCK_EX | LOCK_NB) != 0)
      continue;
    const fs::directory_iterator first(path, error);
    const auto is_socket = [&](const fs::directory_entry& entry) { return entry.is_socket(error); };
    if (first != end && std::all_of(first, end, is_socket)) fs::remove_all(path, error);
  }
}

PrivateFolder::~PrivateFolder() {
  std::error_code ignored;
  const std::filesystem::path folder = location();
  if (is_same_file(open_.fd(), folder)) std::filesystem::remove_all(folder, ignored);
}

}  // namespace corral::detail
