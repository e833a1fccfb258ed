#include "study/kinds/command/memory_cap.h"

#include <unistd.h>

#include <fstream>

#include <fmt/core.h>

#include "actors/rank.h"
#include "runtime/error.h"
#include "scheduler/placement/gpu_share.h"

namespace corral::detail {

void cap_gpu_memory_in(Environment& environment, double gpu_share) {
  const Placement& placement = current_rank().placement;
  if (gpu_share >= 1 || placement.simulated) return;
  const auto ranks = static_cast<int>(placement.ranks.size());
  environment.merge(
      memory_cap_variables(memory_fraction(gpu_share, placement.gpus.at(0), ranks), environment));

  // Other commands may be reading the file, so it is replaced in one step.
  const std::filesystem::path folder = current_rank().folder / "python";
  const std::filesystem::path draft = folder / std::to_string(::getpid());
  std::filesystem::create_directory(folder);
  if (!(std::ofstream(draft) << kSiteCustomize).flush())
    throw_errno("cannot write " + draft.string());
  std::filesystem::rename(draft, folder / "sitecustomize.py");
  std::string& path = environment["PYTHONPATH"];
  path = path.empty() ? folder.string() : fmt::format("{}:{}", folder.string(), path);
}

}  // namespace corral::detail
