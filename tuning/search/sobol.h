#pragma once

#include <cstdint>

#include "corral/searcher.h"
#include "tuning/search/axes.h"

namespace corral::detail {

/// Sobol's (1967) low-discrepancy sequence, with Owen's (1995) nested scrambling. Trial i gets
/// point i. Parameters after the 37th are drawn at random.
class SobolSearcher final : public Searcher {
 public:
  SobolSearcher(Axes axes, std::uint64_t seed);

  std::optional<Config> ask(int trial) override;

 private:
  Axes axes_;
  Random random_;
  std::vector<std::size_t> dimensions_;  ///< By axis. A constant takes no dimension.
};

}  // namespace corral::detail
