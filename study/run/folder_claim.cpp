#include "study/run/folder_claim.h"

#include <algorithm>
#include <cctype>
#include <ctime>

#include <fmt/chrono.h>

#include "actors/job.h"
#include "runtime/environment.h"
#include "study/store/reading.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

/// A study's name is the user's text, so only its plain characters reach the path.
std::string default_stem(std::string name) {
  constexpr std::size_t kLongestName = 64;
  name.resize(std::min(name.size(), kLongestName));
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
  if (const std::optional<BatchJob> job = current_job())
    return fmt::format("corral-runs/{}-job-{}", name, job->id);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  return fmt::format("corral-runs/{}-{:%Y%m%d-%H%M%S}", name, local);
}

bool has_work_left(const fs::path& folder) {
  const StudyState state = read_result(folder).state;
  return state != StudyState::finished && state != StudyState::exhausted;
}

FolderClaim::Content content_of(const fs::path& folder, const Setup& given) {
  using Content = FolderClaim::Content;
  const std::optional<BatchJob> job = current_job();
  if (!job) return Content::other;
  try {
    const Config stored = read_stored_setup(folder);
    const std::optional<BatchJob> earlier = job_in(stored);
    if (!earlier || earlier == job) return Content::other;
    if (earlier->id != job->id)
      return matches(given, stored) && has_work_left(folder) ? Content::resubmitted
                                                             : Content::other;
    Setup any_round = given;
    any_round.study.trials = stored.get<int>("study.trials");
    return matches(any_round, stored) ? Content::requeued : Content::changed;
  } catch (const InvalidInput&) {
    return Content::other;
  }
}

}  // namespace

FolderClaim::FolderClaim(const Study& study, const RunOptions& options) : path_(options.out) {
  if (path_.empty()) {
    claim_default(study, options.cluster);
  } else if (!make(path_)) {
    content_ = content_of(path_, {study, options.cluster});
  }
}

/// A script may run several studies of one name, and skip those that are done when it is requeued.
void FolderClaim::claim_default(const Study& study, const ClusterOptions& cluster) {
  refuse_one_copy_for_each_task();
  const std::string stem = default_stem(study.name);
  const auto folder_of = [&](int copy) {
    return copy == 1 ? stem : fmt::format("{}-{}", stem, copy);
  };
  std::error_code ignored;
  for (int copy = 1; fs::exists(folder_of(copy), ignored); ++copy) {
    const Content content = content_of(folder_of(copy), {study, cluster});
    if (content <= content_ || (content == Content::changed && !has_work_left(folder_of(copy))))
      continue;
    path_ = folder_of(copy);
    content_ = content;
  }
  if (content_ != Content::other) return;
  int copy = 1;
  while (!make(folder_of(copy))) ++copy;
  path_ = folder_of(copy);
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
