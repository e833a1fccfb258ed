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

/// Ask and tell, with no cluster: corral's searchers for a loop of your own.
class Search {
 public:
  /// Throws InvalidInput.
  explicit Search(const Space& space, const SearchOptions& options = {});
  Search(Search&&) noexcept;
  Search& operator=(Search&&) noexcept;
  ~Search();

  /// The next trial, numbered from 0. Any number may be untold. Nothing once the space is
  /// exhausted.
  std::optional<Suggestion> ask();

  /// A trial's score. NaN says that it failed.
  void tell(int trial, double value);

 private:
  std::unique_ptr<detail::ConfigSource> source_;
  Mode mode_;
  std::vector<Config> configs_;
};

}  // namespace corral
