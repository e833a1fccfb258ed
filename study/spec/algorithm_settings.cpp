#include "study/spec/algorithm_settings.h"

#include <algorithm>
#include <type_traits>

#include <fmt/core.h>

#include "runtime/overloaded.h"
#include "runtime/text.h"
#include "study/spec/keys.h"
#include "study/spec/space_settings.h"

namespace corral::detail {
namespace {

/// The names that a study file may give, each with that algorithm's default options. `Algorithm` is
/// SearchChoice or PolicyChoice.
template <class Algorithm>
using Catalogue = std::vector<std::pair<std::string, Algorithm>>;

Catalogue<SearchChoice> searcher_catalogue(const Algorithms& registered = {}) {
  Catalogue<SearchChoice> all{{"random", RandomSearch()},
                              {"grid", GridSearch()},
                              {"sobol", Sobol()},
                              {"tpe", Tpe()},
                              {"gp", Gp()},
                              {"auto", AutoSearch()}};
  for (const auto& [name, make] : registered.searchers)
    all.emplace_back(name, Custom<Searcher>{name, make});
  return all;
}

Catalogue<PolicyChoice> policy_catalogue(const Algorithms& registered = {}) {
  Catalogue<PolicyChoice> all{{"fifo", Fifo()},
                              {"asha", Asha()},
                              {"median", Median()},
                              {"pbt", Pbt()},
                              {"replay", Replay()}};
  for (const auto& [name, make] : registered.policies)
    all.emplace_back(name, Custom<Policy>{name, make});
  return all;
}

template <class Options>
  requires std::is_empty_v<Options>
Keys option_keys(Options& /*none*/) {
  return {};
}

Keys option_keys(Tpe& tpe) { return {plain_key("startup", tpe.startup)}; }

/// A number, or "auto".
Key first_rung_key(Asha& asha) {
  const auto read = [&asha](const Setting& given) {
    asha.auto_first_rung = given.is_text() && lower_case(given.text()) == "auto";
    if (given.is_text() && !asha.auto_first_rung)
      given.fail(fmt::format("expected a number or auto, and found '{}'", given.text()));
    if (!asha.auto_first_rung) asha.first_rung = given.number();
  };
  return {"first_rung", read,
          [&asha] { return asha.auto_first_rung ? Value("auto") : Value(asha.first_rung); }};
}

Keys option_keys(Asha& asha) {
  return {first_rung_key(asha), plain_key("reduction", asha.reduction),
          plain_key("promote", asha.promote)};
}

Keys option_keys(Median& median) {
  return {plain_key("interval", median.interval), plain_key("burn_in", median.burn_in),
          plain_key("min_trials", median.min_trials)};
}

/// Reads a domain, where a plain list stands for a choice.
Domain read_range(const Setting& setting) {
  if (!setting.is_list()) return read_domain(setting);
  return Choice{std::get<Value::List>(setting.value().variant())};
}

/// `mutate` is a list of names, or a map from each name to its range or to nothing.
Key mutate_key(Pbt& pbt) {
  const auto read = [&pbt](const Setting& given) {
    if (given.is_list()) {
      for (const Setting& name : given.items()) pbt.mutate[name.text()];
      return;
    }
    for (const Setting& entry : given.entries())
      pbt.mutate[entry.name()] =
          entry.value() == Value() ? std::nullopt : std::optional(read_range(entry));
  };
  const auto write = [&pbt] {
    Value::Map ranges;
    for (const auto& [name, range] : pbt.mutate)
      ranges[name] = range ? Value(settings_of(*range)) : Value();
    return Value(ranges);
  };
  return {"mutate", read, write};
}

Keys option_keys(Pbt& pbt) {
  return {plain_key("interval", pbt.interval),
          plain_key("burn_in", pbt.burn_in),
          plain_key("synchronous", pbt.synchronous),
          plain_key("donor_fraction", pbt.donor_fraction),
          plain_key("replaced_fraction", pbt.replaced_fraction),
          plain_key("resample_probability", pbt.resample_probability),
          {"factors", [&pbt](const Setting& given) { pbt.factors = read_range(given); },
           [&pbt] { return Value(settings_of(pbt.factors)); }},
          mutate_key(pbt)};
}

Keys schedule_entry_keys(Stretch& entry) {
  return {plain_key("iteration", entry.iteration),
          plain_key("trial", entry.trial),
          {"config", [&entry](const Setting& given) { entry.config = read_config(given); },
           [&entry] { return Value(entry.config.entries()); }}};
}

Keys option_keys(Replay& replay) {
  const auto read = [&replay](const Setting& given) {
    for (const Setting& item : given.items())
      read_keys(item, schedule_entry_keys(replay.schedule.emplace_back()));
  };
  return {required({"schedule", read, [&replay] { return settings_of(replay.schedule); }},
                   "give its schedule, or use 'corral replay DIR'")};
}

/// The registered algorithms, or the Python class that the setting names as FILE:CLASS.
Algorithms algorithms_for(const Setting& setting, const Algorithms& registered,
                          const std::filesystem::path& directory) {
  const std::string name = name_in(setting);
  if (registered.searchers.contains(name) || registered.policies.contains(name)) return registered;
  if (name.ends_with(kPythonObjectSuffix))
    setting.fail(fmt::format("the study was run with {}; pass one to corral.resume() as {}=", name,
                             setting.name()));
  if (name.find(':') == std::string::npos) return registered;
  if (!registered.find_in_python) {
    throw NeedsPython(fmt::format(
        "{}: {}: '{}' is Python, which this program cannot run; use the corral command, and name "
        "this one as the study's program",
        setting.location(), setting.name(), name));
  }
  return registered.find_in_python(name, directory);
}

template <class Algorithm>
Algorithm read_algorithm(const Setting& setting, const Catalogue<Algorithm>& catalogue) {
  const std::string typed = name_in(setting);
  const std::vector<std::string> names = keys_of(catalogue);
  const std::string name = std::ranges::count(names, typed) > 0 ? typed : lower_case(typed);
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    setting.fail(fmt::format(
        "'{}' is unknown; {} (for one of your own, name its Python class as FILE.py:CLASS, or use "
        "the program that registers it in place of corral)",
        typed, suggest(name, names)));
  }
  const Setting none = Setting::of(Value::Map(), setting.location());
  const Setting* given = setting.is_map() ? setting.find(typed) : nullptr;
  const Setting& options = given == nullptr ? none : *given;
  Algorithm algorithm = catalogue[found - names.begin()].second;
  std::visit(Overloaded{[&]<class Interface>(Custom<Interface>& custom) {
                          custom.options = read_config(options);
                        },
                        [&](auto& built_in) { read_keys(options, option_keys(built_in)); }},
             algorithm);
  return algorithm;
}

template <class Algorithm>
Value write_algorithm(Algorithm algorithm, const Catalogue<Algorithm>& catalogue) {
  const auto entry = std::ranges::find(catalogue, algorithm.index(),
                                       [](const auto& named) { return named.second.index(); });
  return std::visit(
      Overloaded{[]<class Interface>(Custom<Interface>& custom) {
                   return Value::Map{{custom.name, custom.options.entries()}};
                 },
                 [&](auto& built_in) {
                   return Value::Map{{entry->first, write_keys(option_keys(built_in))}};
                 }},
      algorithm);
}

}  // namespace

std::string name_in(const Setting& algorithm) {
  if (algorithm.is_map() && algorithm.entries().size() != 1)
    algorithm.fail("give one name, with its options inside it, as in {asha: {reduction: 3}}");
  return algorithm.is_map() ? algorithm.entries()[0].name() : algorithm.text();
}

SearchChoice read_search(const Setting& setting, const Algorithms& registered,
                         const std::filesystem::path& directory) {
  return read_algorithm(setting,
                        searcher_catalogue(algorithms_for(setting, registered, directory)));
}

Value settings_of(const SearchChoice& search) {
  return write_algorithm(search, searcher_catalogue());
}

PolicyChoice read_policy(const Setting& setting, const Algorithms& registered,
                         const std::filesystem::path& directory) {
  return read_algorithm(setting, policy_catalogue(algorithms_for(setting, registered, directory)));
}

Value settings_of(const PolicyChoice& policy) {
  return write_algorithm(policy, policy_catalogue());
}

Value settings_of(const std::vector<Stretch>& schedule) {
  Value::List entries;
  for (Stretch entry : schedule) entries.emplace_back(write_keys(schedule_entry_keys(entry)));
  return entries;
}

bool is_built_in(const std::string& name) {
  return std::ranges::count(keys_of(searcher_catalogue()), name) > 0 ||
         std::ranges::count(keys_of(policy_catalogue()), name) > 0;
}

Algorithms algorithms_of(const Study& study) {
  Algorithms own;
  if (const auto* custom = std::get_if<Custom<Searcher>>(&study.search))
    own.searchers[custom->name] = custom->make;
  if (const auto* custom = std::get_if<Custom<Policy>>(&study.policy))
    own.policies[custom->name] = custom->make;
  return own;
}

}  // namespace corral::detail
