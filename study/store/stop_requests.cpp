#include "study/store/stop_requests.h"

#include <sys/stat.h>

#include <fstream>

#include "runtime/error.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFolder = ".stop";
constexpr const char* kWholeStudy = "study";

}  // namespace

void request_stop(const fs::path& study, StopTarget target) {
  const fs::path folder = study / kFolder;
  const bool has_folder = ::mkdir(folder.c_str(), 0777) == 0 || errno == EEXIST;
  if (has_folder && std::ofstream(folder / (target ? std::to_string(*target) : kWholeStudy)))
    return;
  throw InvalidInput("cannot write to " + study.string() +
                     ", which stopping needs: " + std::generic_category().message(errno));
}

StopRequests::StopRequests(const fs::path& study) : folder_(study / kFolder) {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);  // They were meant for an earlier run.
  // If the first to ask made the folder, the driver might not be allowed to empty it.
  fs::create_directory(folder_, ignored);
}

StopRequests::~StopRequests() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::vector<StopTarget> StopRequests::take() const {
  std::vector<StopTarget> targets;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    const std::string name = file->path().filename();
    const StopTarget trial = parse_number<int>(name);
    std::error_code ignored;
    if (fs::remove(*file, ignored) && (trial || name == kWholeStudy)) targets.push_back(trial);
  }
  return targets;
}

}  // namespace corral::detail
