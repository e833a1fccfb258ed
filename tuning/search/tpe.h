#pragma once

#include <array>
#include <map>
#include <set>
#include <tuple>

#include "tuning/search/parzen.h"
#include "tuning/search/sobol.h"

namespace corral::detail {

/// The Tree-structured Parzen Estimator (Bergstra et al. 2011, "Algorithms for Hyper-Parameter
/// Optimization"). It splits the trials into good and bad, draws candidates from the density of the
/// good, and takes the one where that most exceeds the density of the bad. As Watanabe 2023
/// ("Tree-Structured Parzen Estimator: Understanding Its Algorithm Components...") advises, it is
/// multivariate, gives better trials more weight, and lets the bandwidth shrink to a floor.
///
/// Completed trials rank first, then those that were cut short, by how far they came, and then
/// those that miss a constraint, by how much. Failed and running ones are always bad, which steers
/// it from failures and keeps parallel trials apart.
class TpeSearcher final : public Searcher {
 public:
  /// Until `startup` trials have a result, configs come from a Sobol sequence.
  TpeSearcher(Axes axes, std::uint64_t seed, int startup);

  std::optional<Config> ask(int trial) override;
  void tell(const Observation& observation) override;

 private:
  enum class Tier : std::uint8_t { completed, cut_short, infeasible, failed, running };

  /// Less is better: the tier, the negated step or the violation, the cost, and the trial's number.
  using Rank = std::tuple<Tier, double, double, int>;

  /// The trials that have one value of one choice.
  struct Branch {
    std::size_t axis;
    double position;
  };

  struct Side {
    std::vector<const Position*> points;
    std::vector<double> weights;
  };

  std::size_t count(Tier tier) const { return counts_.at(static_cast<std::size_t>(tier)); }
  std::optional<Branch> rival_branch(Random& random) const;
  Axes::Point draw(const Parzen& density, std::optional<Branch> branch, Random& random) const;
  Axes::Point probe(const Position& from, std::optional<std::size_t> moved, Random& random) const;

  /// The best of several draws from `candidate`, or nothing if all of them have been tried. A
  /// `greed` below 1 gives the good density less weight, which favours unexplored regions.
  std::optional<Axes::Point> best_of(const std::function<Axes::Point()>& candidate,
                                     const Parzen& good_density, const Parzen& bad_density,
                                     double greed) const;
  Position position_of(const Axes::Point& point) const;
  std::pair<Side, Side> split(std::optional<Branch> branch) const;
  std::vector<Kernel> kernels_for(const Side& good, const Side& bad) const;

  Axes axes_;
  Random random_;
  SobolSearcher startup_searcher_;
  std::size_t startup_;
  std::map<Rank, Position> ranked_;
  std::map<int, Rank> ranks_;
  std::array<std::size_t, 5> counts_{};
  std::set<int> outside_;
  std::set<std::size_t> tried_;  ///< Hashes of positions.
};

}  // namespace corral::detail
