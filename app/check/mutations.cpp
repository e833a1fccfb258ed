#include "app/check/mutations.h"

#include "tuning/policy/mutation.h"
#include "tuning/search/axes.h"

namespace corral::detail {
namespace {

/// The best comes first. The very ends of a range come last, since they are often extreme.
std::vector<Value> distant_values(const Domain& range, const Value& present) {
  if (is_constant(range))
    return {perturb(range, present, 0.5).value_or(present),
            perturb(range, present, 2).value_or(present)};
  const bool is_low = position_of(range, present).value_or(0) < 0.5;
  return {value_at(range, is_low ? 0.9 : 0.1), value_at(range, 0), value_at(range, 1)};
}

}  // namespace

std::vector<std::string> mutated_parameters(const Pbt& pbt, const Space& space) {
  std::vector<std::string> names;
  for (const auto& [name, parameter] : space) {
    if (pbt.mutate.empty() ? !is_constant(parameter.domain) : pbt.mutate.contains(name))
      names.push_back(name);
  }
  return names;
}

std::optional<Config> with_distant_value(const Config& config, const std::string& parameter,
                                         const Pbt& pbt, const Space& space) {
  if (!config.contains(parameter)) return std::nullopt;
  Domain range = space.at(parameter).domain;
  if (const auto listed = pbt.mutate.find(parameter); listed != pbt.mutate.end())
    range = listed->second.value_or(range);
  const auto present = config.get<Value>(parameter);
  for (const Value& value : distant_values(range, present)) {
    if (same_value(value, present)) continue;
    Config mutated = config;
    set_parameter(mutated, parameter, value, space);
    // A new choice may bring other parameters into being, or rule them out.
    return Axes(space).draw(Random(0), mutated);
  }
  return std::nullopt;
}

}  // namespace corral::detail
