#pragma once

#include <deque>
#include <memory>
#include <set>
#include <variant>

#include "corral/search.h"
#include "tuning/search/custom.h"
#include "tuning/search/grid.h"

namespace corral::detail {

/// Wraps a Searcher with what all searchers have in common: the initial configs come first, and the
/// built-in searchers never repeat a config.
class ConfigSource {
 public:
  /// If `may_repeat`, an exhausted space is gone through again. A space of constants alone always
  /// repeats, since its trials differ by their seeds. `budget` is the number of trials. Throws
  /// InvalidKey.
  ConfigSource(const Space& space, const SearchOptions& options, bool may_repeat,
               std::optional<int> budget = std::nullopt);

  /// The trial's config, or nothing if the space is exhausted. Call `tell` for this trial before
  /// the next `ask`.
  std::optional<Config> ask(int trial);

  /// Puts a config before the initial ones that are left. Throws InvalidInput.
  void try_next(const Config& config);

  void tell(const Observation& observation);

 private:
  std::optional<Config> untried(int trial);
  bool is_untried(const Config& config) const;

  Space space_;
  Axes axes_;
  std::uint64_t seed_;
  std::unique_ptr<Searcher> searcher_;  ///< Null for a grid.
  bool is_custom_;
  bool may_repeat_;
  std::deque<Config> initial_;
  std::set<std::string> mixed_choices_;  ///< The parameters for which 1 and 1.0 differ.
  std::set<std::string> tried_;
  GridWalk walk_;
  int known_trials_ = 0;
};

/// Whether this is a built-in searcher that fits a model for each config.
inline bool fits_a_model(const SearchChoice& search) {
  return std::holds_alternative<Tpe>(search) || std::holds_alternative<Gp>(search) ||
         std::holds_alternative<AutoSearch>(search);
}

/// Whether results affect the configs that this searcher chooses.
inline bool learns(const SearchChoice& search) {
  return std::holds_alternative<Custom<Searcher>>(search) || fits_a_model(search);
}

/// The random stream from which a trial's config is drawn.
Random config_stream(std::uint64_t seed, int trial);

}  // namespace corral::detail
