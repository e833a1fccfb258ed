#include "study/run/machine_checks.h"

#include <algorithm>
#include <climits>

#include "runtime/error.h"
#include "runtime/limits.h"
#include "runtime/text.h"
#include "scheduler/placement/headroom.h"
#include "scheduler/placement/placement.h"
#include "study/kinds/python_kind.h"
#include "tuning/plan/from_study.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

// In the driver: the store, the launcher and spare buffers; and each rank's sockets and
// checkpoints.
constexpr std::size_t kDescriptorsOfARun = 52;
constexpr std::size_t kDescriptorsOfARank = 7;

// The driver's threads and the launcher; and a rank's threads, with its share of a keeper.
constexpr std::size_t kTasksOfARun = 9;
constexpr std::size_t kTasksOfARank = 5;

/// Trying for more would slow a start, and such a study has no tight limit.
constexpr std::size_t kMostTasksTried = 256;

}  // namespace

void check_limits(const Study& study, const Nodes& nodes) {
  const Resources request =
      std::ranges::min(possible_requests(study, nodes[0]), {}, &Resources::gpus);
  // In an allocation the ranks belong to the agents.
  const int most = is_allocation(nodes)
                       ? 0
                       : std::min(trial_count(study), study.max_concurrent.value_or(INT_MAX));
  int trials = 0;
  for (Headroom room(nodes); trials < most && room.fits(request); ++trials) room.take(request);
  const std::size_t ranks = static_cast<std::size_t>(trials) * rank_count(request);
  const std::string purpose = count_of(trials, "trial") + " at once (max_concurrent sets a limit)";
  require_descriptors(kDescriptorsOfARun + (ranks * kDescriptorsOfARank), purpose);
  require_tasks(std::min(kTasksOfARun + (ranks * kTasksOfARank), kMostTasksTried), purpose);
}

std::optional<std::string> find_machine_fault(const Study& study, const Nodes& nodes, int ranks) {
  const fs::path code = study.directory / (is_pickled(study.python) ? study.python : ".");
  if (std::error_code ignored; !fs::exists(code, ignored))
    return code.lexically_normal().string() + ", which holds its code, is gone";
  if (is_allocation(nodes)) return std::nullopt;
  // The attempt's own processes have gone by now. A trial that has met the limit leaves little more
  // room than those took.
  constexpr std::size_t kSpareTasks = 16;
  try {
    require_tasks(std::min((ranks * kTasksOfARank) + kSpareTasks, kMostTasksTried), "a trial");
  } catch (const MachineFault& error) {
    return error.what();
  }
  return std::nullopt;
}

}  // namespace corral::detail
