#include "study/store/stop_requests.h"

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
  std::error_code ignored;
  fs::create_directory(study / kFolder, ignored);
  if (std::ofstream(study / kFolder / (target ? std::to_string(*target) : kWholeStudy))) return;
  throw InvalidInput("cannot write to " + study.string() +
                     ", which stopping needs: " + std::generic_category().message(errno));
}

std::vector<StopTarget> take_stop_requests(const fs::path& study) {
  std::vector<StopTarget> targets;
  std::error_code error;
  for (fs::directory_iterator file(study / kFolder, error);
       !error && file != fs::directory_iterator(); file.increment(error)) {
    const std::string name = file->path().filename();
    const StopTarget trial = parse_number<int>(name);
    std::error_code ignored;
    if (fs::remove(*file, ignored) && (trial || name == kWholeStudy)) targets.push_back(trial);
  }
  return targets;
}

}  // namespace corral::detail
