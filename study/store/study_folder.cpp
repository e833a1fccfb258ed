#include "study/store/study_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <fmt/core.h>

#include "study/store/layout.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

OpenFolder opened(const fs::path& name) {
  try {
    return OpenFolder(name);
  } catch (const Error& error) {
    throw InvalidInput(error.what());
  }
}

}  // namespace

StudyFolder::StudyFolder(const fs::path& name) : open_(opened(name)), lock_(open_) {
  const fs::path file = database_file(path());
  // SQLite would make it writable for its owner only, whatever the umask allows.
  if (!Fd(::open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) && errno != EEXIST)
    throw_errno("cannot write " + database_file(name).string());
  // Closing any other kind of descriptor would drop SQLite's locks on the file.
  database_ = Fd::checked(::open(file.c_str(), O_PATH | O_CLOEXEC),
                          "cannot open " + database_file(name).string());
}

std::string StudyFolder::for_the_user(std::string message) const {
  const std::string shown = location();
  for (std::size_t at = 0; (at = message.find(path().native(), at)) != std::string::npos;
       at += shown.size())
    message.replace(at, path().native().size(), shown);
  return message;
}

void StudyFolder::require_present() const {
  const fs::path file = database_file(path());
  if (is_same_file(database_, file)) return;
  const int code = ::access(file.c_str(), F_OK) == 0 ? 0 : errno;
  if (code != 0 && code != ENOENT && code != ENOTDIR && code != ESTALE)
    throw_errno("cannot reach " + database_file(location()).string(), code);
  const fs::path last_seen = location();
  // The folder may have been emptied for another study. With a file in its descriptor's place, no
  // thread can reach it any more, and nor can SQLite when it tidies up.
  ::dup3(database_.get(), open_.fd().get(), O_CLOEXEC);
  throw FolderGone(
      fmt::format("the study's folder {} was deleted or replaced while the study ran, so the study "
                  "is stopped; if the folder was copied elsewhere first, 'corral resume' can carry "
                  "the copy on",
                  last_seen.string()));
}

void StudyFolder::keep_hold() {
  require_present();
  lock_.replace_deleted_file(open_);
}

}  // namespace corral::detail
