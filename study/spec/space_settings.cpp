#include "study/spec/space_settings.h"

#include <algorithm>
#include <cmath>

#include "runtime/overloaded.h"
#include "runtime/text.h"
#include "tuning/search/axes.h"

namespace corral::detail {
namespace {

using Map = Value::Map;

const std::vector<std::string>& forms() {
  static const std::vector<std::string> names{"uniform", "loguniform", "int",  "logint",
                                              "choice",  "const",      "group"};
  return names;
}

/// The entry that says what kind of parameter `map` is.
const Setting& form_in(const Setting& map, std::vector<std::string> others) {
  others.insert(others.end(), forms().begin(), forms().end());
  const auto is_form = [](const Setting& entry) {
    return std::ranges::count(forms(), entry.name()) > 0;
  };
  if (std::ranges::count_if(map.entries(others), is_form) != 1)
    map.fail("give exactly one of: " + join(forms()));
  return *std::ranges::find_if(map.entries(), is_form);
}

std::vector<Value> values_in(const Setting& list) {
  std::vector<Value> values;
  for (const Setting& item : list.items()) values.push_back(item.value());
  return values;
}

Domain domain_in(const Setting& map, const Setting& form) {
  const std::string& kind = form.name();
  const Setting* step = map.find("step");
  if (step != nullptr && kind != "int" && kind != "uniform")
    step->fail("only int and uniform have a step; list other values in a choice");
  if (kind == "group") form.fail("name each parameter of the group, as in group.name");
  if (kind == "const") return form.value();
  if (kind == "choice") return Choice{values_in(form)};
  const std::vector<Setting>& ends = form.items();
  if (ends.size() != 2)
    form.fail(
        "expected two bounds, as in [low, high]; a step is a key of its own, as in {int: [0, 8], "
        "step: 2}");
  if (kind == "loguniform") return LogUniform{ends[0].number(), ends[1].number()};
  if (kind == "uniform")
    return Uniform{ends[0].number(), ends[1].number(), step == nullptr ? 0 : step->number()};
  return IntRange{ends[0].integer(), ends[1].integer(), step == nullptr ? 1 : step->integer(),
                  kind == "logint"};
}

void add_conditions(const Setting& conditions, When& when) {
  for (const Setting& condition : conditions.entries()) {
    std::vector<Value> values =
        condition.is_list() ? values_in(condition) : std::vector{condition.value()};
    // A parameter must meet both its own condition and its group's.
    if (const auto outer = when.find(condition.name()); outer != when.end())
      std::erase_if(values, [&](const Value& value) {
        return std::ranges::count(outer->second, value) == 0;
      });
    when[condition.name()] = std::move(values);
  }
}

void add_parameters(const Setting& parameters, const std::string& prefix, const When& outer,
                    Space& space) {
  for (const Setting& parameter : parameters.entries()) {
    const std::string name = prefix + parameter.name();
    const Setting* form = parameter.is_map() ? &form_in(parameter, {"step", "when"}) : nullptr;
    When when = outer;
    if (const Setting* conditions = form == nullptr ? nullptr : parameter.find("when"))
      add_conditions(*conditions, when);
    if (form != nullptr && form->name() == "group") {
      parameter.entries({"group", "when"});
      add_parameters(*form, name + ".", when, space);
      continue;
    }
    const Domain domain = form == nullptr ? Domain(parameter.value()) : domain_in(parameter, *form);
    if (!space.emplace(name, Parameter(domain, when)).second)
      parameter.fail("this parameter is given twice; keep one");
  }
}

bool is_typed_whole(const Setting& setting) {
  if (setting.is_list()) return std::ranges::all_of(setting.items(), is_typed_whole);
  if (!setting.is_map()) return setting.text().find('.') == std::string::npos;
  return std::ranges::all_of(setting.entries(), [](const Setting& entry) {
    return entry.name() == "when" || is_typed_whole(entry);
  });
}

}  // namespace

bool has_whole_floats(const Domain& domain) {
  const auto is_whole_float = [](const Value& value) {
    const auto* number = value.get_if<double>();
    return number != nullptr && std::trunc(*number) == *number;
  };
  if (const auto* choice = std::get_if<Choice>(&domain))
    return std::ranges::any_of(choice->values, is_whole_float);
  return count_values(domain) && is_whole_float(nth_value(domain, 0));
}

std::vector<std::string> typed_as_integers(const Setting& parameters, const Space& space) {
  std::vector<std::string> names;
  for (const auto& [name, parameter] : space) {
    if (has_whole_floats(parameter.domain) && is_typed_whole(parameters.nearest(name)))
      names.push_back(name);
  }
  return names;
}

Space read_space(const Setting& parameters) {
  Space space;
  add_parameters(parameters, "", {}, space);
  return space;
}

Value settings_of(const Space& space) {
  Map root;
  for (const auto& [name, parameter] : space) {
    // It goes into its groups, but not into a name that is a parameter itself.
    Map* group = &root;
    std::size_t start = 0;
    for (std::size_t dot = 0;
         (dot = name.find('.', start)) != std::string::npos && !space.contains(name.substr(0, dot));
         start = dot + 1) {
      Value& inner =
          group->try_emplace(name.substr(start, dot - start), Map{{"group", Map()}}).first->second;
      group = &std::get<Map>(std::get<Map>(inner.variant())["group"].variant());
    }
    Map settings = settings_of(parameter.domain);
    if (!parameter.when.empty())
      settings["when"] = Map(parameter.when.begin(), parameter.when.end());
    (*group)[name.substr(start)] = std::move(settings);
  }
  return root;
}

Domain read_domain(const Setting& setting) {
  return setting.is_map() ? domain_in(setting, form_in(setting, {"step"}))
                          : Domain(setting.value());
}

Map settings_of(const Domain& domain) {
  const auto ends = [](const auto& range) { return Value::List{range.low, range.high}; };
  return std::visit(
      Overloaded{
          [](const Value& constant) { return Map{{"const", constant}}; },
          [&](const Uniform& range) { return Map{{"uniform", ends(range)}, {"step", range.step}}; },
          [&](const LogUniform& range) { return Map{{"loguniform", ends(range)}}; },
          [&](const IntRange& range) {
            return range.log ? Map{{"logint", ends(range)}}
                             : Map{{"int", ends(range)}, {"step", range.step}};
          },
          [](const Choice& choice) { return Map{{"choice", choice.values}}; }},
      domain);
}

Config read_config(const Setting& setting) {
  Config config;
  for (const Setting& entry : setting.entries()) {
    if (std::ranges::count(entry.name(), '.') > kMaxStudyNesting)
      entry.fail("this name has too many dots");
    set_parameter(config, entry.name(), entry.value(), [&](const std::string& prefix) {
      return setting.find(prefix) != nullptr && !setting.find(prefix)->is_map();
    });
  }
  return config;
}

}  // namespace corral::detail
