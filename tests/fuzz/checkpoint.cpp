#include "study/store/checkpoint_files.h"
#include "target.h"

using namespace corral;
using namespace corral::detail;

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  Manifest manifest;
  try {
    manifest = parse_manifest(text_of(data, size));
  } catch (const Error&) {
    return 0;
  }
  for (const auto& entry : manifest.checksums) {
    const std::filesystem::path file =
        (std::filesystem::path("/in") / entry.first).lexically_normal();
    invariant(file.native().starts_with("/in/"), "an entry lies inside its checkpoint's folder");
  }
  return 0;
}
