#include "actors/node/claim_files.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <random>
#include <set>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/json.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "corral-run-";
constexpr std::array<std::string_view, 3> kPausingNames{"impossible", "untried", "proven"};
constexpr std::size_t kLongestName = 64;
constexpr std::size_t kMostTrialsListed = 100;
constexpr double kSecondsUntilSuspended = 10;

/// Answers are kept, since one may come from a directory server.
std::string user_name(uid_t uid) {
  thread_local std::map<uid_t, std::string> known;
  if (const auto found = known.find(uid); found != known.end()) return found->second;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  ::getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  return known[uid] = found == nullptr ? std::to_string(uid) : printable(entry.pw_name);
}

std::string short_line(std::string_view text) {
  std::string line = printable(text.substr(0, kLongestName));
  std::ranges::replace(line, '\n', ' ');
  return line;
}

std::string text_of(const RunClaim& claim) {
  Value::List held;
  for (const HeldGpu& gpu : claim.held)
    held.emplace_back(
        Value::Map{{"uuid", gpu.uuid}, {"since", gpu.since}, {"trials", list_of(gpu.trials)}});
  return to_json(Value::Map{
      {"pid", claim.pid},
      {"name", short_line(claim.name)},
      {"usable", list_of(claim.usable)},
      {"held", held},
      {"wanted", claim.wanted},
      {"group_size", claim.group_size},
      {"pausing", std::string(kPausingNames.at(static_cast<std::size_t>(claim.pausing)))},
      {"keeps", claim.keeps},
      {"since", claim.since},
      {"served_at", claim.served_at},
      {"first_since", claim.first_since}});
}

double time_in(const Config& fields, std::string_view key) {
  return std::clamp(fields.get<double>(key), 0.0, wall_time() + 1);
}

/// Throws Error. Keys that a later version may add are passed over.
RunClaim claim_in(std::string_view text, const std::vector<Gpu>& gpus) {
  const Config fields = object_in(from_json(text));
  RunClaim claim{.pid = fields.get<int>("pid"),
                 .name = short_line(fields.get<std::string>("name")),
                 .wanted = std::clamp(fields.get<int>("wanted"), 0, 2 * kMaxGpus),
                 .group_size = std::clamp(fields.get<int>("group_size"), 1, kMaxGpus),
                 .keeps = fields.get<bool>("keeps"),
                 .since = time_in(fields, "since"),
                 .served_at = time_in(fields, "served_at"),
                 .first_since = time_in(fields, "first_since")};
  const auto* pausing = std::ranges::find(kPausingNames, fields.get<std::string>("pausing"));
  if (pausing != kPausingNames.end())
    claim.pausing = static_cast<Pausing>(pausing - kPausingNames.begin());

  const auto usable = fields.get<std::vector<std::string>>("usable");
  std::set<std::string> unheld;
  for (const Gpu& gpu : gpus) {
    unheld.insert(gpu.uuid);
    if (std::ranges::count(usable, gpu.uuid) > 0) claim.usable.push_back(gpu.uuid);
  }
  for (const Value& item : fields.get<std::vector<Value>>("held")) {
    const Config entry = object_in(item);
    HeldGpu gpu{entry.get<std::string>("uuid"), time_in(entry, "since"),
                entry.get<std::vector<int>>("trials")};
    gpu.trials.resize(std::min(gpu.trials.size(), kMostTrialsListed));
    if (unheld.erase(gpu.uuid) > 0) {
      claim.held.push_back(std::move(gpu));
    } else {
      --claim.wanted;
    }
  }
  claim.wanted = std::max(claim.wanted, claim.held_count());
  return claim;
}

struct flock whole_file(short type) { return {.l_type = type, .l_whence = SEEK_SET}; }

/// Only its writer can hold the kind of lock that keeps a reader out. Asking takes none.
bool is_locked_by_writer(const Fd& file) {
  struct flock lock = whole_file(F_RDLCK);
  return ::fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

std::optional<RunClaim> read_claim(const fs::path& path, const std::vector<Gpu>& gpus) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  if (!is_locked_by_writer(file)) {
    if (status.st_uid == ::geteuid()) ::unlink(path.c_str());
    return std::nullopt;
  }
  std::string text(kMaxClaimBytes, '\0');
  // A read that meets a write may see part of each text.
  for (int tries = 0; tries < 2; ++tries) {
    const ssize_t size = std::max<ssize_t>(::pread(file.get(), text.data(), text.size(), 0), 0);
    try {
      RunClaim claim = claim_in(split(std::string_view(text.data(), size), '\n')[0], gpus);
      claim.id = path.filename();
      claim.user = user_name(status.st_uid);
      if (std::abs(wall_time() - static_cast<double>(status.st_mtime)) > kSecondsUntilSuspended) {
        claim.wanted = claim.held_count();
        claim.pausing = Pausing::impossible;
      }
      return claim;
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace

ClaimFile::ClaimFile(const fs::path& folder) {
  std::random_device random;
  path_ = folder / fmt::format("{}{:08x}{:08x}", kPrefix, random(), random());
}

RunClaim ClaimFile::identity() const {
  return {.id = path_.filename(),
          .user = user_name(::geteuid()),
          .pid = ::getpid(),
          .name = ::program_invocation_short_name};
}

/// The claim is the file's first line. What an earlier, longer one has left follows it.
void ClaimFile::write(const RunClaim& claim) {
  if (!file_ || !is_same_file(file_, path_)) {
    Fd file = Fd::checked(::open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, 0644),
                          "cannot write " + path_.string());
    struct flock lock = whole_file(F_WRLCK);
    ::fcntl(file.get(), F_OFD_SETLK, &lock);
    ::fchmod(file.get(), 0644);  // Whatever the umask.
    file_ = std::move(file);
  }
  const std::string line = text_of(claim) + "\n";
  if (::pwrite(file_.get(), line.data(), line.size(), 0) < 0)
    throw_errno("cannot write " + path_.string());
}

void ClaimFile::remove() {
  if (file_) ::unlink(path_.c_str());
  file_ = Fd();
}

std::vector<RunClaim> read_claims(const fs::path& folder, const std::vector<Gpu>& gpus) {
  std::vector<RunClaim> claims;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error);
       !error && entry != fs::directory_iterator() && claims.size() < kMostClaims;
       entry.increment(error)) {
    if (!entry->path().filename().native().starts_with(kPrefix)) continue;
    std::optional<RunClaim> claim = read_claim(entry->path(), gpus);
    if (claim && !(claim->usable.empty() && claim->held.empty()))
      claims.push_back(std::move(*claim));
  }
  return claims;
}

}  // namespace corral::detail
