#pragma once

#include <string>
#include <vector>

#include "study/store/history.h"
#include "tuning/search/importance.h"

/// What a study's results say about its parameters.

namespace corral::detail {

/// `metric` is an objective or a constrained metric, and if empty the first objective. Throws
/// InvalidInput for any other. Trials count once they are paused or have finished, with their
/// latest scores. Failed ones are left out.
Importance importance_in(const History& history, const std::string& metric = {});

/// A sentence for each of the best trial's values that lies at the edge of its range.
std::vector<std::string> notes_on_edges(const History& history);

}  // namespace corral::detail
