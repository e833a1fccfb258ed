#pragma once

#include <deque>
#include <memory>
#include <set>
#include <variant>

#include "corral/search.h"
#include "tuning/search/custom.h"
#include "tuning/search/grid.h"

namespace corral::detail {

/// A Searcher, with what all have in common: the initial configs come first, and none of corral's
/// own searchers repeats a config.
class ConfigSource {
 public:
  /// If `may_repeat`, an exhausted space is gone through again. So is one with nothing to choose,
  /// whose trials differ by their seeds. Throws InvalidKey.
  ConfigSource(const Space& space, const SearchOptions& options, bool may_repeat);

  /// Nothing if the space is exhausted. Tell it of the trial before the next call.
  std::optional<Config> ask(int trial);
  void tell(const Observation& observation);

  /// Whether what it is told changes what it gives.
  bool learns() const { return learns_; }

 private:
  std::optional<Config> untried(int trial);
  bool is_untried(const Config& config) const;

  Axes axes_;
  std::uint64_t seed_;
  std::unique_ptr<Searcher> searcher_;  ///< Null for a grid.
  bool is_custom_;
  bool learns_;
  bool may_repeat_;
  std::deque<Config> initial_;
  std::set<std::string> mixed_choices_;  ///< The parameters for which 1 and 1.0 differ.
  std::set<std::string> tried_;
  GridWalk walk_;
  int known_trials_ = 0;
};

/// What random search draws a trial's config from.
Random config_stream(std::uint64_t seed, int trial);

}  // namespace corral::detail
