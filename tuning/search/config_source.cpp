#include "tuning/search/config_source.h"

#include <algorithm>

#include <fmt/core.h>

#include "corral/codec.h"
#include "runtime/error.h"
#include "runtime/overloaded.h"
#include "runtime/text.h"
#include "tuning/search/auto_search.h"
#include "tuning/search/parego.h"

namespace corral::detail {
namespace {

constexpr int kMostDraws = 64;

class RandomSearcher final : public Searcher {
 public:
  RandomSearcher(Axes axes, std::uint64_t seed) : axes_(std::move(axes)), seed_(seed) {}

  std::optional<Config> ask(int trial) override { return axes_.draw(config_stream(seed_, trial)); }

 private:
  Axes axes_;
  std::uint64_t seed_;
};

void require_finite(const Space& space) {
  for (const auto& [name, parameter] : space) {
    if (!count_values(parameter.domain))
      throw InvalidKey(
          "space." + name,
          "a grid cannot walk a continuous range; give it a step, or list its values in a choice");
  }
}

std::unique_ptr<Searcher> make_searcher(const Space& space, const Axes& axes,
                                        const SearchOptions& options, std::optional<int> budget) {
  using Made = std::unique_ptr<Searcher>;
  Made made = std::visit(
      Overloaded{[&](RandomSearch) -> Made {
                   return std::make_unique<RandomSearcher>(axes, options.seed);
                 },
                 [&](GridSearch) -> Made {
                   require_finite(space);
                   return nullptr;
                 },
                 [&](Sobol) -> Made { return std::make_unique<SobolSearcher>(axes, options.seed); },
                 [&](Tpe tpe) -> Made {
                   if (tpe.startup < 1) throw InvalidKey("search", "startup must be 1 or more");
                   return std::make_unique<TpeSearcher>(axes, options.seed, tpe.startup);
                 },
                 [&](Gp) -> Made {
                   return std::make_unique<GpSearcher>(axes, options.seed, options.initial);
                 },
                 [&](AutoSearch) -> Made {
                   return std::make_unique<AutoSearcher>(axes, options.seed, options.initial,
                                                         budget);
                 },
                 [&](const Custom<Searcher>& custom) {
                   return build("search", custom, space, options.seed);
                 }},
      options.search);
  if (!fits_a_model(options.search)) return made;
  return std::make_unique<ParEgo>(std::move(made), options.seed);
}

/// Validates one config of `initial`, and gives its numbers the type of their ranges.
Config initial_config(const Space& space, const Axes& axes, Config config) {
  for (const auto& [key, value] : config.flattened()) {
    // A parameter's value may itself be a map.
    const auto above =
        space.contains(key) ? space.find(key) : std::ranges::find_if(space, [&](const auto& entry) {
          return key.starts_with(entry.first + ".");
        });
    if (above == space.end())
      throw InvalidInput(
          fmt::format("the space has no parameter '{}'; {}", key, suggest(key, keys_of(space))));
    const Domain& domain = above->second.domain;
    if (std::holds_alternative<IntRange>(domain))
      set_parameter(config, key, config.get<std::int64_t>(above->first), space);
    if (std::holds_alternative<Uniform>(domain) || std::holds_alternative<LogUniform>(domain))
      set_parameter(config, key, config.get<double>(above->first), space);
  }
  const Config whole = axes.draw(Random(0), config);
  for (const auto& [name, parameter] : space) {
    const auto is_given = [&](const auto& condition) {
      return config.contains(condition.first) || is_constant(space.at(condition.first).domain);
    };
    if (config.contains(name) &&
        !(whole.contains(name) && std::ranges::all_of(parameter.when, is_given)))
      throw InvalidInput(
          fmt::format("'{}' exists only under its 'when'; give that choice too", name));
  }
  return config;
}

/// The choices that list one number both as an integer and as a float. Some libraries read 1 as a
/// count and 1.0 as a share.
std::set<std::string> mixed_choices_in(const Space& space) {
  std::set<std::string> names;
  for (const auto& [name, parameter] : space) {
    const auto* choice = std::get_if<Choice>(&parameter.domain);
    if (choice == nullptr) continue;
    std::set<double> integers;
    for (const Value& value : choice->values) {
      if (const auto* whole = value.get_if<std::int64_t>())
        integers.insert(static_cast<double>(*whole));
    }
    for (const Value& value : choice->values) {
      const auto* number = value.get_if<double>();
      if (number != nullptr && integers.contains(*number)) names.insert(name);
    }
  }
  return names;
}

/// A key that is equal for equal configs. 1 and 1.0 are equal, except in `mixed_choices`.
std::string key_of(const Config& config, const std::set<std::string>& mixed_choices) {
  Value::Map flat = config.flattened();
  for (auto& entry : flat) {
    if (mixed_choices.contains(entry.first)) continue;
    const auto* whole = entry.second.get_if<std::int64_t>();
    if (whole != nullptr && std::abs(static_cast<double>(*whole)) < 0x1p53)
      entry.second = static_cast<double>(*whole);
  }
  return encode(Value(std::move(flat)));
}

bool covers(const Config& config, const Config& part) {
  return std::ranges::all_of(part.flattened(), [&](const auto& entry) {
    return config.contains(entry.first) && same_value(config.get<Value>(entry.first), entry.second);
  });
}

}  // namespace

Random config_stream(std::uint64_t seed, int trial) {
  return Random(seed).branch("search").branch(trial);
}

ConfigSource::ConfigSource(const Space& space, const SearchOptions& options, bool may_repeat,
                           std::optional<int> budget)
    : space_(space),
      axes_(space),
      seed_(options.seed),
      searcher_(make_searcher(space, axes_, options, budget)),
      is_custom_(std::holds_alternative<Custom<Searcher>>(options.search)),
      may_repeat_(may_repeat ||
                  std::ranges::all_of(
                      space, [](const auto& entry) { return is_constant(entry.second.domain); })),
      mixed_choices_(mixed_choices_in(space)),
      walk_(axes_) {
  for (const Config& config : options.initial)
    check_key("initial", [&] { initial_.push_back(initial_config(space, axes_, config)); });
}

std::optional<Config> ConfigSource::ask(int trial) {
  if (!initial_.empty()) {
    Config config = axes_.draw(config_stream(seed_, trial), initial_.front());
    for (int draw = 1; draw < kMostDraws && !is_untried(config); ++draw)
      config = axes_.draw(config_stream(seed_, trial).branch(draw), initial_.front());
    return config;
  }
  if (is_custom_) return searcher_->ask(trial);
  std::optional<Config> config = untried(trial);
  if (config || !may_repeat_) return config;
  tried_.clear();
  walk_ = GridWalk(axes_);
  return untried(trial);
}

void ConfigSource::try_next(const Config& config) {
  initial_.push_front(initial_config(space_, axes_, config));
}

void ConfigSource::tell(const Observation& observation) {
  if (observation.trial >= known_trials_) {
    known_trials_ = observation.trial + 1;
    tried_.insert(key_of(observation.config, mixed_choices_));
    // Drop the initial config that this trial used, so that a resume does not try it again.
    const auto done = std::ranges::find_if(
        initial_, [&](const Config& part) { return covers(observation.config, part); });
    if (done != initial_.end()) initial_.erase(done);
  }
  if (searcher_) searcher_->tell(observation);
}

std::optional<Config> ConfigSource::untried(int trial) {
  for (int draw = 0; searcher_ && draw < kMostDraws; ++draw) {
    std::optional<Config> config =
        draw == 0 ? searcher_->ask(trial) : axes_.draw(config_stream(seed_, trial).branch(draw));
    if (config && is_untried(*config)) return config;
  }
  // Random draws found no untried config, so few are left. A finite space is walked in order.
  bool is_finite = true;
  for (std::size_t axis = 0; axis < axes_.size(); ++axis)
    is_finite = is_finite && count_values(axes_[axis].domain);
  if (!is_finite) return searcher_->ask(trial);
  std::optional<Config> config = walk_.next();
  while (config && !is_untried(*config)) config = walk_.next();
  return config;
}

bool ConfigSource::is_untried(const Config& config) const {
  return !tried_.contains(key_of(config, mixed_choices_));
}

}  // namespace corral::detail
