#include "corral/scheduler/search/space.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "corral/runtime/error.h"
#include "corral/runtime/overloaded.h"

namespace corral::detail {
namespace {

template <class Number>
void validate_bounds(Number low, Number high) {
  constexpr double kLargest = std::is_integral_v<Number> ? 0x1p53 : 1e300;
  const auto usable = [](Number end) { return std::abs(static_cast<double>(end)) <= kLargest; };
  if (!usable(low) || !usable(high))
    throw InvalidInput(fmt::format("both ends must lie between -{0:g} and {0:g}", kLargest));
  if (low > high)
    throw InvalidInput(fmt::format("the bounds are reversed; write [{}, {}]", high, low));
}

}  // namespace

void validate(const Domain& domain) {
  std::visit(Overloaded{
                 [](const Value&) {},
                 [](const LogUniform& range) {
                   validate_bounds(range.low, range.high);
                   if (range.low <= 0)
                     throw InvalidInput(
                         "a log range cannot reach 0; start it at a small number such as 1e-6, or "
                         "use uniform");
                 },
                 [](const Choice& choice) {
                   if (choice.values.empty())
                     throw InvalidInput("a choice needs at least one value");
                 },
                 [](const auto& range) { validate_bounds(range.low, range.high); },
             },
             domain);
}

Value sample(const Domain& domain, Random& random) {
  return std::visit(
      Overloaded{
          [](const Value& constant) { return constant; },
          [&](const Uniform& range) {
            return Value(std::lerp(range.low, range.high, random.unit()));
          },
          [&](const LogUniform& range) {
            const double drawn =
                std::exp(std::lerp(std::log(range.low), std::log(range.high), random.unit()));
            return Value(std::clamp(drawn, range.low, range.high));
          },
          [&](const IntRange& range) {
            return Value(range.low +
                         static_cast<std::int64_t>(random.index(range.high - range.low + 1)));
          },
          [&](const Choice& choice) { return choice.values[random.index(choice.values.size())]; },
      },
      domain);
}

Config random_config(const Space& space, std::uint64_t seed, int trial) {
  const Random trials_stream = Random(seed).branch("search").branch(trial);
  Config config;
  for (const auto& [name, domain] : space) {
    Random random = trials_stream.branch(name);
    config.set(name, sample(domain, random));
  }
  return config;
}

void carry_over(Config& config, const Space& before, const Config& drawn, const Space& after) {
  for (const auto& [name, domain] : after) {
    const auto earlier = before.find(name);
    const Value* was = earlier == before.end() ? nullptr : std::get_if<Value>(&earlier->second);
    const Value* is = std::get_if<Value>(&domain);
    if (!config.contains(name) || (was != nullptr && is != nullptr && *was != *is))
      config.set(name, drawn.get<Value>(name));
  }
}

}  // namespace corral::detail
