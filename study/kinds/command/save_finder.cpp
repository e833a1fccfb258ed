#include "study/kinds/command/save_finder.h"

#include <algorithm>

namespace corral::detail {
namespace {

// A lull may be the training only if it takes this share of its interval, and this long.
constexpr double kLeastShare = 0.02;
constexpr Seconds kLeastLength{0.015};

// The only long lull of an interval is the training if it takes this share.
constexpr double kSureShare = 0.9;

std::string name_inside_match(const std::string& path, const FileStamp& stamp) {
  return path == stamp.match ? path : path.substr(stamp.match.size());
}

bool is_unchanged(const std::string& path, const FileStamp& stamp, const FileStamps& earlier) {
  const auto found = earlier.find(path);
  return found != earlier.end() && found->second == stamp;
}

}  // namespace

SaveFinder::SaveFinder(FileStamps files, FileTime now, bool several_writers)
    : several_writers_(several_writers),
      settled_(files),
      lulls_{{std::move(files), now, now, now}} {}

void SaveFinder::look(FileStamps files, FileTime now) {
  Lull& last = lulls_.back();
  if (files == last.files) {
    last.last_seen = now;
    return;
  }
  // A file that has been renamed into place was being written, unseen, since it was made.
  for (const auto& [path, stamp] : files) {
    const auto earlier = last.files.find(path);
    const bool is_new = earlier == last.files.end() || earlier->second.inode != stamp.inode;
    if (is_new && stamp.created > last.began - kLeastLength)
      last.last_seen = std::clamp(stamp.created, last.began, std::max(last.began, last.last_seen));
  }
  // A file that grows for long would otherwise leave a lull for each look.
  if (lulls_.size() > 2 && last.length() < kLeastLength && lulls_.end()[-2].length() < kLeastLength)
    lulls_.pop_back();
  lulls_.push_back({std::move(files), now, now});
}

FileStamps SaveFinder::report(FileStamps files, FileTime now, FileTime printed_after) {
  // Changes that are first seen now may have come just before the report, or just after it.
  const bool has_just_changed = files != lulls_.back().files;
  look(std::move(files), now);
  for (Lull& lull : lulls_) lull.last_seen = std::min(lull.last_seen, printed_after);
  const std::size_t count = lulls_.size() - (has_just_changed ? 1 : 0);
  const std::optional<std::size_t> training = find_training(count, now - lulls_[0].began);
  FileStamps whole;
  if (training) {
    whole = changed_matches(lulls_[*training].files);
    settled_ = lulls_[*training].files;
  }
  at_report_ = {};
  for (std::size_t i = training.value_or(count - 1) + 1; i < lulls_.size(); ++i) {
    add(lulls_[i - 1], lulls_[i], at_report_);
    if (i + 1 == count) at_report_.began_before_report = !at_report_.paths.empty();
  }
  Lull current = std::move(lulls_.back());
  const bool is_closed = current.closed_at || changed_matches(current.files).empty();
  lulls_ = {{std::move(current.files), now, now, is_closed ? std::optional(now) : std::nullopt}};
  return whole;
}

/// Chooses among the first `count` lulls, which are those before the report.
std::optional<std::size_t> SaveFinder::find_training(std::size_t count, Seconds interval) const {
  const auto is_long = [&](std::size_t i) {
    return lulls_[i].length() >= std::max(kLeastLength, interval * kLeastShare);
  };
  Save save = at_report_;
  if (is_long(0)) {
    // The first change since the report is the save of that report or of the next. It belongs to
    // the one that it is nearer to.
    const bool saves_for_next =
        save.paths.empty() &&
        (count < lulls_.size() || lulls_[0].length() >= lulls_[count - 1].length());
    if (saves_for_next || (save.began_before_report && !several_writers_)) return 0;
  }
  // Otherwise the save may go on after the report, until a file is written for the second time.
  std::optional<std::size_t> found;
  int long_lulls = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (i > 0 && begins_another(lulls_[i - 1], lulls_[i], save)) {
      if (found && !save.paths.empty()) return found;
      save = {};
    }
    if (i > 0) add(lulls_[i - 1], lulls_[i], save);
    if (!is_long(i)) continue;
    found = i;
    ++long_lulls;
  }
  if (found && long_lulls == 1 && lulls_[*found].length() >= interval * kSureShare) return found;
  // More was written after the last long lull, and nothing shows which save that belongs to.
  if (found != count - 1 && !save.began_before_report) return std::nullopt;
  return found;
}

void SaveFinder::add(const Lull& before, const Lull& after, Save& save) {
  for (const auto& [path, stamp] : after.files) {
    if (is_unchanged(path, stamp, before.files)) continue;
    save.paths.insert(path);
    save.names.insert(name_inside_match(path, stamp));
  }
}

/// Whether a file of the save is written anew or deleted. One that grows or is renamed is not.
bool SaveFinder::begins_another(const Lull& before, const Lull& after, const Save& save) {
  std::map<std::uint64_t, std::string> paths_before;
  for (const auto& [path, stamp] : before.files) paths_before[stamp.inode] = path;
  for (const auto& [path, stamp] : after.files) {
    const auto same = paths_before.extract(stamp.inode);
    const FileStamp* earlier = same ? &before.files.at(same.mapped()) : nullptr;
    const bool goes_on = earlier != nullptr && earlier->created == stamp.created &&
                         (*earlier == stamp || stamp.size_bytes > earlier->size_bytes ||
                          (same.mapped() != path && !before.files.contains(path)));
    if (!goes_on && save.names.contains(name_inside_match(path, stamp))) return true;
  }
  return std::ranges::any_of(paths_before,
                             [&](const auto& gone) { return save.paths.contains(gone.second); });
}

FileStamps SaveFinder::changed_matches(const FileStamps& files) const {
  std::set<std::string> matches;
  for (const auto& [path, stamp] : files) {
    if (!is_unchanged(path, stamp, settled_)) matches.insert(stamp.match);
  }
  FileStamps changed = files;
  std::erase_if(changed, [&](const auto& entry) { return !matches.contains(entry.second.match); });
  return changed;
}

}  // namespace corral::detail
