#include "runtime/files.h"

#include <fcntl.h>
#include <iconv.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <system_error>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/fd.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

/// Stops soon after `limit_bytes`. On failure errno says why.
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

/// Returns its input if that is not valid UTF-16.
std::string utf8_from_utf16(std::string utf16) {
  std::string utf8(utf16.size() * 2, '\0');
  char* in = utf16.data();
  char* out = utf8.data();
  std::size_t in_left = utf16.size();
  std::size_t out_left = utf8.size();
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  ::iconv(converter, &in, &in_left, &out, &out_left);
  ::iconv_close(converter);
  if (in_left != 0) return utf16;
  utf8.resize(utf8.size() - out_left);
  return utf8;
}

std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  plain.reserve(text.size());
  char previous = '\0';
  for (const char letter : text) {
    if (letter != '\n' || previous != '\r') plain += letter == '\r' ? '\n' : letter;
    previous = letter;
  }
  return plain;
}

std::filesystem::path short_temporary_folder() {
  constexpr std::size_t kLongest = 60;  // A socket's whole path may take 107 bytes.
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
  return error || folder.is_relative() || folder.native().size() > kLongest ? "/tmp" : folder;
}

}  // namespace

std::optional<std::string> try_read_file(const std::filesystem::path& path) {
  return read_up_to(path, std::numeric_limits<std::size_t>::max());
}

std::string read_text_file(const std::filesystem::path& path, std::string_view kind,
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
  if (text->starts_with("\xFF\xFE") || text->starts_with("\xFE\xFF")) {
    text = utf8_from_utf16(std::move(*text));
  }
  if (text->starts_with("\xEF\xBB\xBF")) text->erase(0, 3);
  std::string plain = with_plain_line_ends(*text);
  const auto zero = std::ranges::find(plain, '\0');
  if (zero != plain.end()) {
    throw InvalidInput(fmt::format("{}:{}: this is binary data, and a {} is text", path.string(),
                                   std::count(plain.begin(), zero, '\n') + 1, kind));
  }
  return plain;
}

void read_exactly(const std::filesystem::path& path, std::span<std::byte> bytes) {
  std::ifstream stream(path, std::ios::binary);
  if (!stream) throw_errno("cannot read " + path.string());
  if (!stream.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes)) ||
      stream.peek() != std::ifstream::traits_type::eof()) {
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

void write_synced(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  const std::string operation = "cannot write " + path.string();
  const Fd file =
      Fd::checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), operation);
  if (!write_all(file.get(), bytes) || ::fsync(file.get()) != 0) throw_errno(operation);
}

void sync_path(const std::filesystem::path& path) {
  const std::string operation = "cannot sync " + path.string();
  const Fd file = Fd::checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC), operation);
  if (::fsync(file.get()) != 0) throw_errno(operation);
}

bool disk_is_full(const std::filesystem::path& folder) {
  constexpr std::size_t kLeastBytes = std::size_t{64} << 10U;
  const std::filesystem::path file = folder / ".room";
  bool full = false;
  try {
    write_synced(file, std::vector<std::byte>(kLeastBytes, std::byte{1}));
  } catch (const Error& error) {
    full = is_disk_full(error);
  }
  ::unlink(file.c_str());
  return full;
}

bool is_on_network(const std::filesystem::path& path) {
  constexpr std::array<std::uint32_t, 16> kMagicNumbers{
      0x6969,      // NFS
      0x0bd00bd0,  // Lustre
      0x47504653,  // GPFS
      0x19830326,  // BeeGFS
      0x00c36400,  // Ceph
      0xaad7aaea,  // PanFS
      0x18031977,  // WekaFS
      0x20030528,  // OrangeFS
      0xff534d42,  // CIFS
      0xfe534d42,  // SMB2
      0x5346414f,  // OpenAFS
      0x6b414653,  // kAFS
      0x01161970,  // GFS2
      0x7461636f,  // OCFS2
      0x01021997,  // 9P
      0x65735546,  // FUSE: sshfs, GlusterFS, JuiceFS and others
  };
  struct statfs status{};
  return ::statfs(path.c_str(), &status) == 0 &&
         std::ranges::count(kMagicNumbers, static_cast<std::uint32_t>(status.f_type)) > 0;
}

PrivateFolder::PrivateFolder() : PrivateFolder(short_temporary_folder() / "corral-") {}

PrivateFolder::PrivateFolder(const std::filesystem::path& stem) {
  std::string pattern = stem.string() + "XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr)
    throw_errno("cannot make a folder in " + stem.parent_path().string());
  path_ = pattern;
  in_use_ = Fd(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  ::flock(in_use_.get(), LOCK_SH);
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
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace corral::detail
