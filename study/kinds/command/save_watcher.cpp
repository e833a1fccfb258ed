#include "study/kinds/command/save_watcher.h"

#include <algorithm>

#include "runtime/error.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;
using std::chrono::system_clock;

constexpr Seconds kLookPeriod{0.005};

/// A folder of many files is looked at less often, so that looking takes a tenth of a core at most.
constexpr int kRestPerLook = 10;

}  // namespace

SaveWatcher::SaveWatcher(SavePath path, fs::path stem, bool several_writers)
    : path_(std::move(path)),
      stem_(std::move(stem)),
      finder_(path_.stamps(), system_clock::now(), several_writers) {}

Seconds SaveWatcher::work(bool is_wanted) {
  read_until_ = std::exchange(last_work_, system_clock::now());
  if (const TimePoint began = Clock::now(); began >= next_look_) {
    finder_.look(path_.stamps(), system_clock::now());
    const Seconds rest = std::max<Seconds>(kLookPeriod, (Clock::now() - began) * kRestPerLook);
    const FileTime seen = system_clock::now();
    if (finder_.awaits_closing() && !is_open_for_writing(finder_.unsettled()))
      finder_.note_closed(seen);
    next_look_ = deadline_after(rest);
  }
  const FileStamps files =
      is_wanted && !finder_.awaits_closing() ? finder_.unsettled() : FileStamps();
  if (!files.empty() && copy_piece(copy_of(files))) return {};
  return std::max<Seconds>(next_look_ - Clock::now(), {});
}

FileStamps SaveWatcher::report() {
  FileStamps files = path_.stamps();
  return finder_.report(std::move(files), system_clock::now(), read_until_);
}

FileStamps SaveWatcher::last_save() {
  finder_.look(path_.stamps(), system_clock::now());
  return finder_.unsettled();
}

std::string SaveWatcher::take(const FileStamps& files) {
  std::string name;
  if (!files.empty()) {
    Copy& copy = copy_of(files);
    while (copy_piece(copy)) {
    }
    if (!copy.is_spoilt) name = std::exchange(copy.folder, {}).filename();
  }
  drop_copies();
  return name;
}

SaveWatcher::Copy& SaveWatcher::copy_of(const FileStamps& files) {
  const auto found = std::ranges::find(copies_, files, &Copy::files);
  if (found != copies_.end()) return *found;
  return copies_.emplace_back(files, fs::path(stem_) += std::to_string(++copies_made_), files);
}

/// Returns false when there is no more to do.
bool SaveWatcher::copy_piece(Copy& copy) const {
  if (copy.is_spoilt || copy.left.empty()) return false;
  const auto [path, stamp] = *copy.left.begin();
  const fs::path from = path_.base() / path;
  try {
    if (path != stamp.match && fs::is_symlink(from)) {
      copy_tree(from, copy.folder / path);
    } else {
      if (!copy.in_hand) copy.in_hand.emplace(from, copy.folder / path);
      if (copy.in_hand->copy_piece()) return true;
    }
  } catch (const std::exception&) {
    if (path_.stamp_of(path, stamp.match) == stamp) throw;
  }
  copy.in_hand.reset();
  copy.is_spoilt = path_.stamp_of(path, stamp.match) != stamp;
  copy.left.erase(path);
  return true;
}

void SaveWatcher::drop_copies() {
  std::error_code ignored;
  for (const Copy& copy : std::exchange(copies_, {})) fs::remove_all(copy.folder, ignored);
}

}  // namespace corral::detail
