#pragma once

#include <optional>

#include "corral/search.h"
#include "tuning/search/gp.h"
#include "tuning/search/tpe.h"

namespace corral::detail {

/// Uses a Gaussian process where its cost pays, and TPE elsewhere: in a space of many parameters,
/// in a study of very many trials, and once a study has outgrown what the process can model.
class AutoSearcher final : public Searcher {
 public:
  /// `budget` is the number of trials, if that is known.
  AutoSearcher(const Axes& axes, std::uint64_t seed, const std::vector<Config>& hints,
               std::optional<int> budget)
      : tpe_(axes, seed, Tpe().startup) {
    if (budget.value_or(0) <= kLargestBudget &&
        GpSpace(axes).is_ordered().size() <= kMostParameters)
      gp_.emplace(axes, seed, hints);
  }

  std::optional<Config> ask(int trial) override {
    return gp_ && trial < kTrialsOfTheGp ? gp_->ask(trial) : tpe_.ask(trial);
  }

  void tell(const Observation& observation) override {
    if (gp_ && observation.trial < kTrialsOfTheGp) gp_->tell(observation);
    tpe_.tell(observation);
  }

 private:
  static constexpr int kLargestBudget = 1000;
  static constexpr int kTrialsOfTheGp = 300;
  static constexpr std::size_t kMostParameters = 32;

  TpeSearcher tpe_;
  std::optional<GpSearcher> gp_;
};

}  // namespace corral::detail
