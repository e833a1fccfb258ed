#include "corral/study/folder_claim.h"

#include <algorithm>
#include <cctype>
#include <ctime>

#include <fmt/core.h>

#include "corral/study/store/driver_lock.h"
#include "corral/study/store/reading.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

/// A study's name is the user's text, so only its plain characters reach the path.
std::string default_stem(std::string name) {
  constexpr std::size_t kLongestName = 64;
  name.resize(std::min(name.size(), kLongestName));
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
  if (const std::optional<SlurmJob> job = current_job())
    return fmt::format("corral-runs/{}-job-{}", name, job->id);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  return fmt::format("corral-runs/{}-{}{:02}{:02}-{:02}{:02}{:02}", name, local.tm_year + 1900,
                     local.tm_mon + 1, local.tm_mday, local.tm_hour, local.tm_min, local.tm_sec);
}

FolderClaim::Content content_of(const fs::path& folder, const Study& study) {
  using Content = FolderClaim::Content;
  const std::optional<SlurmJob> job = current_job();
  if (!job || DriverLock::is_held(folder)) return Content::other;
  Config stored;
  try {
    stored = read_remembered(folder);
  } catch (const InvalidInput&) {
    return Content::other;
  }
  const std::optional<SlurmJob> earlier = job_in(stored);
  if (earlier == job) return Content::other;
  if (has_settings_of(study, stored)) return Content::this_study;
  return earlier && earlier->id == job->id ? Content::earlier_study : Content::other;
}

}  // namespace

FolderClaim::FolderClaim(const Study& study, const fs::path& out) {
  const std::string stem = out.empty() ? default_stem(study.name) : out.string();
  path_ = stem;
  for (int copy = 2; !make(path_); ++copy) {
    content_ = content_of(path_, study);
    if (content_ != Content::other || !out.empty()) return;
    path_ = fmt::format("{}-{}", stem, copy);
  }
}

FolderClaim::~FolderClaim() {
  std::error_code not_empty;
  for (const fs::path& folder : made_) fs::remove(folder, not_empty);
}

/// False if it was there already.
bool FolderClaim::make(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> missing;
  for (fs::path above = folder; above.has_relative_path() &&
                                fs::symlink_status(above, error).type() == fs::file_type::not_found;
       above = above.parent_path())
    missing.push_back(above);
  if (!fs::create_directories(folder, error)) return static_cast<bool>(error);
  made_ = std::move(missing);
  return true;
}

}  // namespace corral::detail
