#pragma once

#include <map>
#include <set>

#include "tuning/search/acquisition.h"
#include "tuning/search/gp_space.h"
#include "tuning/search/sobol.h"

namespace corral::detail {

/// Bayesian optimisation: it tries the config for which an Acquisition is greatest.
///
/// A trial that was cut short, or is told as `running`, counts with its latest score, and a failed
/// one as worse than all. A config depends only on the seed, the trial's number and the latest
/// observations.
class GpSearcher final : public Searcher {
 public:
  /// It looks near the `hints` at first, and less so with each result (Hvarfner et al. 2022,
  /// "πBO").
  GpSearcher(const Axes& axes, std::uint64_t seed, const std::vector<Config>& hints);

  std::optional<Config> ask(int trial) override;
  void tell(const Observation& observation) override;

 private:
  struct Candidate {
    double merit;
    Inputs inputs;
  };

  /// The trials to model, of which the best comes first.
  std::vector<const Sample*> choose_results() const;
  std::optional<Config> start_up(int trial);
  std::vector<Candidate> best_of(std::vector<Inputs> points, const Acquisition& acquisition) const;
  double log_prior(const Inputs& inputs) const;

  GpSpace space_;
  Random random_;
  SobolSearcher startup_searcher_;
  std::vector<Inputs> hints_;
  std::map<int, Sample> results_;
  std::map<int, Inputs> running_;
  std::set<Inputs> tried_;
};

}  // namespace corral::detail
