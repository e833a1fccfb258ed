#include "corral/search.h"

#include <cmath>

#include <fmt/core.h>

#include "tuning/search/config_source.h"
#include "tuning/search/cost.h"

namespace corral {

Search::Search(const Space& space, const SearchOptions& options)
    : source_(std::make_unique<detail::ConfigSource>(space, options, /*may_repeat=*/false)),
      mode_(options.mode) {}

Search::Search(Search&&) noexcept = default;
Search& Search::operator=(Search&&) noexcept = default;
Search::~Search() = default;

std::optional<Suggestion> Search::ask() {
  const int trial = static_cast<int>(configs_.size());
  std::optional<Config> config = source_->ask(trial);
  if (!config) return std::nullopt;
  source_->tell({trial, configs_.emplace_back(*config)});
  return Suggestion{trial, std::move(*config)};
}

void Search::tell(int trial, double value) {
  if (trial < 0 || trial >= std::ssize(configs_))
    throw InvalidInput(fmt::format("tell: ask() has given no trial {}", trial));
  source_->tell({trial, configs_[trial],
                 std::isnan(value) ? TrialState::failed : TrialState::completed,
                 detail::cost_of(value, mode_)});
}

}  // namespace corral
