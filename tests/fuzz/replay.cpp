#include "runtime/files.h"
#include "target.h"

/// Gives the target each file in a folder. Fails if there is none.
int main(int /*argc*/, char** argv) {
  int inputs = 0;
  for (const auto& entry : std::filesystem::directory_iterator(argv[1])) {
    const std::string bytes = corral::detail::try_read_file(entry.path()).value_or("");
    LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
    ++inputs;
  }
  return inputs > 0 ? 0 : 1;
}
