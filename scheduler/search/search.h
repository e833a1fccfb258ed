#pragma once

#include <deque>
#include <memory>
#include <set>
#include <variant>

#include "corral/scheduler/algorithms.h"
#include "corral/scheduler/search/grid.h"
#include "corral/scheduler/search/searcher.h"

namespace corral {

struct RandomSearch {};

/// Every config of a finite space, in order.
struct GridSearch {};

/// As random search, but spread more evenly.
struct Sobol {};

/// The Tree-structured Parzen Estimator.
struct Tpe {
  /// Trials that must have a result before it starts to learn from them.
  int startup = 10;
};

using SearchChoice = std::variant<RandomSearch, GridSearch, Sobol, Tpe, Custom<Searcher>>;

struct SearchOptions {
  SearchChoice search{};
  Mode mode = Mode::min;
  std::uint64_t seed = 0;

  /// To try first. What one leaves out is drawn at random.
  std::vector<Config> initial{};
};

struct Suggestion {
  int trial = 0;
  Config config;
};

namespace detail {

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

}  // namespace detail

/// Ask and tell, with no cluster: corral's searchers for a loop of your own.
class Search {
 public:
  /// Throws InvalidInput.
  explicit Search(const Space& space, const SearchOptions& options = {});

  /// The next trial, numbered from 0. Any number may be untold. Nothing once the space is
  /// exhausted.
  std::optional<Suggestion> ask();

  /// A trial's score. NaN says that it failed.
  void tell(int trial, double value);

 private:
  detail::ConfigSource source_;
  Mode mode_;
  std::vector<Config> configs_;
};

}  // namespace corral
