#include "study/spec/study_file.h"

#include "runtime/json.h"
#include "study/spec/validation.h"
#include "target.h"

using namespace corral;
using namespace corral::detail;

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  Study study;
  try {
    study = study_from(Setting::parse(std::string(text_of(data, size)), "s.yaml"), "s.yaml");
  } catch (const InvalidInput&) {
    return 0;
  }
  // A study that is accepted can be drawn from, stored, and read back to resume it.
  Search search(study.space, {study.search, study.mode, study.seed, study.initial});
  for (int trial = 0; trial < 12 && search.ask(); ++trial) search.tell(trial, trial % 5);
  study_from(Setting::of(from_json(to_json(settings_of(study))), "stored"), "s.yaml");
  return 0;
}
