#include "tuning/search/axes.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

void validate_name(const std::string& name) {
  if (std::ranges::count(split(name, '.'), "") > 0)
    throw InvalidInput("a parameter's name, and each dotted part of it, needs a letter or digit");
}

void validate_condition(const Space& space, const std::string& name,
                        const std::vector<Value>& values) {
  const auto found = space.find(name);
  if (found == space.end())
    throw InvalidInput(
        fmt::format("when: there is no parameter '{}'; {}", name, suggest(name, keys_of(space))));
  const Domain& domain = found->second.domain;
  // --set pins a choice by making it a constant, which may rightly rule this parameter out.
  if (is_constant(domain)) return;
  if (!count_values(domain))
    throw InvalidInput(fmt::format(
        "when: '{}' is continuous, and would never have just that value; make it a choice", name));
  const auto can_be = [&](const Value& value) { return lies_in(domain, value); };
  if (std::ranges::none_of(values, can_be))
    throw InvalidInput(fmt::format("when: '{}' is never {}; give one of its values", name,
                                   Value(values).to_string()));
}

}  // namespace

Axes::Axes(const Space& space) {
  for (const auto& entry : space) {
    check_key("space." + entry.first, [&] {
      validate_name(entry.first);
      validate(entry.second.domain);
    });
  }
  for (const auto& entry : space) add(space, entry.first, 0);
}

std::size_t Axes::add(const Space& space, const std::string& name, std::size_t depth) {
  constexpr std::size_t kLongestChain = 100;
  if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
  if (depth > kLongestChain)
    throw InvalidKey("space." + name,
                     "when: it depends on itself, or on a chain of over 100 others");
  const Parameter& parameter = space.at(name);
  Axis axis{name, parameter.domain};
  for (const auto& condition : parameter.when) {
    check_key("space." + name,
              [&] { validate_condition(space, condition.first, condition.second); });
    axis.conditions.emplace_back(add(space, condition.first, depth + 1), condition.second);
  }
  axes_.push_back(std::move(axis));
  return numbers_[name] = axes_.size() - 1;
}

Axes::Point Axes::point(const std::function<Value(std::size_t)>& pick) const {
  Point point(axes_.size());
  const auto holds = [&](const auto& condition) {
    const std::optional<Value>& actual = point[condition.first];
    return actual && std::ranges::any_of(condition.second, [&](const Value& value) {
             return same_value(value, *actual);
           });
  };
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (std::ranges::all_of(axes_[axis].conditions, holds)) point[axis] = pick(axis);
  }
  return point;
}

Config Axes::config_at(const Point& point) const {
  Config config;
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (const std::optional<Value>& value = point[axis]) {
      set_parameter(config, axes_[axis].name, *value,
                    [this](const std::string& name) { return numbers_.contains(name); });
    }
  }
  return config;
}

Config Axes::draw(const Random& random, const Config& given) const {
  return config_at(point([&](std::size_t number) {
    const Axis& axis = axes_[number];
    return given.contains(axis.name) ? given.get<Value>(axis.name)
                                     : value_at(axis.domain, random.branch(axis.name).unit());
  }));
}

void set_parameter(Config& config, std::string_view name, Value value,
                   const std::function<bool(const std::string&)>& is_parameter) {
  std::size_t dot = name.find('.');
  while (dot != std::string_view::npos && !is_parameter(std::string(name.substr(0, dot))))
    dot = name.find('.', dot + 1);
  if (dot == std::string_view::npos) {
    config.set(name, std::move(value));
    return;
  }
  const std::size_t group_end = name.rfind('.', dot - 1);
  if (group_end == std::string_view::npos) {
    Value::Map entries = config.entries();
    entries[std::string(name)] = std::move(value);
    config = Config(std::move(entries));
    return;
  }
  const std::string_view group = name.substr(0, group_end);
  const auto held = config.get<Value>(group, Value());
  Value::Map entries =
      held.get_if<Value::Map>() == nullptr ? Value::Map() : *held.get_if<Value::Map>();
  entries[std::string(name.substr(group_end + 1))] = std::move(value);
  config.set(group, std::move(entries));
}

void set_parameter(Config& config, std::string_view name, Value value, const Space& space) {
  set_parameter(config, name, std::move(value),
                [&](const std::string& prefix) { return space.contains(prefix); });
}

void carry_over(Config& config, bool starts_over, const Space& before, const Space& after,
                const Random& random) {
  for (const auto& [name, parameter] : after) {
    const auto earlier = before.find(name);
    const Domain& domain = parameter.domain;
    if (earlier == before.end() || earlier->second.domain == domain || !config.contains(name))
      continue;
    const bool may_change =
        starts_over || (is_constant(earlier->second.domain) && is_constant(domain));
    // A constant is always set again, since lies_in() cannot tell a change from 1 to 1.0.
    if (may_change && (is_constant(domain) || !lies_in(domain, config.get<Value>(name))))
      set_parameter(config, name, value_at(domain, random.branch(name).unit()), after);
  }
  const Config drawn = Axes(after).draw(random, config);
  for (const auto& entry : after) {
    if (drawn.contains(entry.first))
      set_parameter(config, entry.first, drawn.get<Value>(entry.first), after);
  }
}

}  // namespace corral::detail
