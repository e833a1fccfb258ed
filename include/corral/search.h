#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "corral/algorithms.h"

namespace corral {

namespace detail {
class ConfigSource;
}

/// Draws each parameter independently. A value depends only on the seed, the trial's number and the
/// parameter's name.
struct RandomSearch {};

/// Tries every config of a finite space, in order. A continuous range is an error.
struct GridSearch {};

/// Draws configs from a scrambled Sobol sequence, which spreads them more evenly than random
/// search.
struct Sobol {};

/// The Tree-structured Parzen Estimator (Bergstra et al. 2011), which learns from results.
struct Tpe {
  /// How many trials must have a result before it learns from them. At least 1. Until then, configs
  /// come from a Sobol sequence.
  int startup = 10;
};

/// Bayesian optimisation with a Gaussian process. It needs fewer trials than Tpe, and more time to
/// choose each. It takes the initial configs as hints of where to look.
struct Gp {};

/// Gp or Tpe, whichever suits the space and the number of trials.
struct AutoSearch {};

/// A study's searcher. The default is RandomSearch. No built-in searcher repeats a config while a
/// finite space has untried ones.
using SearchChoice =
    std::variant<RandomSearch, GridSearch, Sobol, Tpe, Custom<Searcher>, Gp, AutoSearch>;

/// The options of a `Search`. The same seed and the same scores give the same configs.
struct SearchOptions {
  SearchChoice search{};
  Mode mode = Mode::min;
  std::uint64_t seed = 0;

  /// Configs to try first. Parameters that such a config leaves out are drawn at random.
  std::vector<Config> initial{};
};

/// A config to try, and the trial number to tell its score under. Trials are numbered from 0.
struct Suggestion {
  int trial = 0;
  Config config;
};

/// Ask and tell, with no cluster: corral's searchers for a loop of your own. It needs no `init`.
/// Only one thread may use it at a time.
class Search {
 public:
  /// Copies what it needs from its arguments. Throws InvalidInput for a bad space or bad options.
  explicit Search(const Space& space, const SearchOptions& options = {});
  Search(Search&&) noexcept;
  Search& operator=(Search&&) noexcept;
  ~Search();

  /// Returns the next trial, or nothing once the space is exhausted. Any number of trials may be
  /// asked for before their scores are told.
  std::optional<Suggestion> ask();

  /// Records a trial's score, replacing any earlier one. NaN says that the trial failed. Throws
  /// InvalidInput if `ask` has not returned that trial.
  void tell(int trial, double value);

 private:
  std::unique_ptr<detail::ConfigSource> source_;
  Mode mode_;
  std::vector<Config> configs_;
};

}  // namespace corral
