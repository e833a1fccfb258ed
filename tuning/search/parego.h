#pragma once

#include <map>
#include <memory>

#include "corral/searcher.h"
#include "runtime/random.h"

namespace corral::detail {

/// Lets a searcher for one objective serve several. For each config it draws new weights, and tells
/// that searcher every trial's weighted Chebyshev distance from the best values, so the trials
/// spread along the Pareto front (Knowles 2006, "ParEGO"). With one objective it changes nothing.
class ParEgo final : public Searcher {
 public:
  ParEgo(std::unique_ptr<Searcher> searcher, std::uint64_t seed)
      : searcher_(std::move(searcher)), random_(Random(seed).branch("parego")) {}

  std::optional<Config> ask(int trial) override;
  void tell(const Observation& observation) override;

 private:
  std::unique_ptr<Searcher> searcher_;
  Random random_;
  std::map<int, Observation> results_;  ///< Those that have a score and several objectives.
};

}  // namespace corral::detail
