#pragma once

#include <vector>

namespace corral::detail {

/// Turns costs into scores that a Gaussian process fits well: larger is better, with mean 0 and
/// variance 1. An infinite cost, as of a failed trial, gets a score below all others.
///
/// As in Vizier (Song et al. 2024, "The Vizier Gaussian Process Bandit Algorithm"), the worse half
/// keeps only its ranks, so that a diverged trial cannot flatten the rest, and the best are spread
/// out.
std::vector<double> warped_scores(const std::vector<double>& costs);

/// As `warped_scores`, by a smooth function: linear for most of the costs, and logarithmic for the
/// worst. That keeps a small effect visible beside a large one. An infinite cost ties with the
/// worst.
std::vector<double> smooth_scores(const std::vector<double>& costs);

/// Does the like for the violations of a constraint, in place, and returns what 0 has become. It is
/// linear near the bound, and logarithmic far from it.
double warp_violations(std::vector<double>& violations);

}  // namespace corral::detail
