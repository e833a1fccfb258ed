#pragma once

#include <map>
#include <string>
#include <vector>

#include "corral/config.h"
#include "corral/space.h"

namespace corral::detail {

struct ScoredConfig {
  Config config;
  double cost = 0;  ///< Infinite for a trial that diverged.
};

struct Importance {
  std::map<std::string, double> shares{};  ///< By parameter. Empty if nothing can be said.
  std::string why_unknown{};               ///< Why not, and what would help.
};

/// Says how much each varying parameter matters, alone and together with others. It fits a Gaussian
/// process to the scores, and takes that model's total Sobol indices over the whole space
/// (Jansen 1999), scaled to add up to 1. The same results always give the same shares.
Importance importance_of(const Space& space, std::vector<ScoredConfig> results);

/// A value at the end of its range, beyond which better ones may lie.
struct Edge {
  std::string parameter;
  Value value;
  bool is_upper = false;
};

/// The config's values that are the first or the last of three or more numbers, or lie in the outer
/// twentieth of a range at either end.
std::vector<Edge> edges_of(const Space& space, const Config& config);

}  // namespace corral::detail
