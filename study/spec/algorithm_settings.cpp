#include "study/spec/algorithm_settings.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/overloaded.h"
#include "runtime/text.h"
#include "study/spec/space_settings.h"

namespace corral::detail {
namespace {

using Map = Value::Map;
using Names = std::vector<std::string>;

Names searcher_names() { return {"random", "grid", "sobol", "tpe"}; }

Names policy_names() { return {"fifo", "asha", "median", "pbt", "replay"}; }

struct Chosen {
  std::string name;
  Setting options;
};

Chosen choose(const Setting& setting, Names known, const Names& registered) {
  if (setting.is_map() && setting.entries().size() != 1)
    setting.fail("give one name, with its options inside it, as in {asha: {reduction: 3}}");
  const std::string typed = setting.is_map() ? setting.entries()[0].name() : setting.text();
  const std::string name = std::ranges::count(registered, typed) > 0 ? typed : lower_case(typed);
  known.insert(known.end(), registered.begin(), registered.end());
  if (std::ranges::count(known, name) == 0) {
    setting.fail(
        fmt::format("'{}' is unknown; {} (for one of your own, use the program that registers it "
                    "in place of corral)",
                    typed, suggest(name, known)));
  }
  const Setting* options = setting.is_map() ? setting.find(typed) : nullptr;
  return {name, options == nullptr ? Setting::of(Map(), setting.origin()) : *options};
}

template <class Algorithm>
Algorithm without_options(const Setting& options) {
  if (!options.entries().empty()) options.fail("this takes no options");
  return {};
}

Tpe read_tpe(const Setting& options) {
  Tpe tpe;
  options.entries({"startup"});
  options.read("startup", tpe.startup);
  return tpe;
}

Asha read_asha(const Setting& options) {
  Asha asha;
  options.entries({"first_rung", "reduction", "promote"});
  options.read("first_rung", asha.first_rung);
  options.read("reduction", asha.reduction);
  options.read("promote", asha.promote);
  return asha;
}

Median read_median(const Setting& options) {
  Median median;
  options.entries({"interval", "burn_in", "min_trials"});
  options.read("interval", median.interval);
  options.read("burn_in", median.burn_in);
  options.read("min_trials", median.min_trials);
  return median;
}

/// A plain list is a choice.
Domain read_range(const Setting& setting) {
  if (!setting.is_list()) return read_domain(setting);
  return Choice{std::get<Value::List>(setting.value().variant())};
}

Pbt read_pbt(const Setting& options) {
  Pbt pbt;
  options.entries({"interval", "burn_in", "synchronous", "donor_fraction", "replaced_fraction",
                   "resample_probability", "factors", "mutate"});
  options.read("interval", pbt.interval);
  options.read("burn_in", pbt.burn_in);
  options.read("synchronous", pbt.synchronous);
  options.read("donor_fraction", pbt.donor_fraction);
  options.read("replaced_fraction", pbt.replaced_fraction);
  options.read("resample_probability", pbt.resample_probability);
  if (const Setting* given = options.find("factors")) pbt.factors = read_range(*given);
  const Setting* mutate = options.find("mutate");
  if (mutate == nullptr) return pbt;
  if (mutate->is_list()) {
    for (const Setting& name : mutate->items()) pbt.mutate[name.text()];
    return pbt;
  }
  for (const Setting& entry : mutate->entries())
    pbt.mutate[entry.name()] =
        entry.value() == Value() ? std::nullopt : std::optional(read_range(entry));
  return pbt;
}

Replay read_replay(const Setting& options) {
  Replay replay;
  options.entries({"schedule"});
  const Setting* schedule = options.find("schedule");
  if (schedule == nullptr) options.fail("give its schedule, or use 'corral replay DIR'");
  for (const Setting& item : schedule->items()) {
    Stretch& stretch = replay.schedule.emplace_back();
    item.entries({"iteration", "trial", "config"});
    item.read("iteration", stretch.iteration);
    item.read("trial", stretch.trial);
    if (const Setting* config = item.find("config")) stretch.config = read_config(*config);
  }
  return replay;
}

Map options_of(const Pbt& pbt) {
  Map mutate;
  for (const auto& [name, range] : pbt.mutate)
    mutate[name] = range ? Value(settings_of(*range)) : Value();
  return {{"interval", pbt.interval},
          {"burn_in", pbt.burn_in},
          {"synchronous", pbt.synchronous},
          {"donor_fraction", pbt.donor_fraction},
          {"replaced_fraction", pbt.replaced_fraction},
          {"resample_probability", pbt.resample_probability},
          {"factors", settings_of(pbt.factors)},
          {"mutate", mutate}};
}

Value with_options(const std::string& name, Map options = {}) {
  return Map{{name, std::move(options)}};
}

}  // namespace

SearchChoice read_search(const Setting& setting, const Algorithms& registered) {
  const auto [name, options] = choose(setting, searcher_names(), keys_of(registered.searchers));
  if (name == "random") return without_options<RandomSearch>(options);
  if (name == "grid") return without_options<GridSearch>(options);
  if (name == "sobol") return without_options<Sobol>(options);
  if (name == "tpe") return read_tpe(options);
  return Custom<Searcher>{name, registered.searchers.at(name), read_config(options)};
}

Value settings_of(const SearchChoice& search) {
  return std::visit(
      Overloaded{[](RandomSearch) { return with_options("random"); },
                 [](GridSearch) { return with_options("grid"); },
                 [](Sobol) { return with_options("sobol"); },
                 [](Tpe tpe) { return with_options("tpe", {{"startup", tpe.startup}}); },
                 [](const Custom<Searcher>& custom) {
                   return with_options(custom.name, custom.options.entries());
                 }},
      search);
}

PolicyChoice read_policy(const Setting& setting, const Algorithms& registered) {
  const auto [name, options] = choose(setting, policy_names(), keys_of(registered.policies));
  if (name == "fifo") return without_options<Fifo>(options);
  if (name == "asha") return read_asha(options);
  if (name == "median") return read_median(options);
  if (name == "pbt") return read_pbt(options);
  if (name == "replay") return read_replay(options);
  return Custom<Policy>{name, registered.policies.at(name), read_config(options)};
}

Value settings_of(const PolicyChoice& policy) {
  return std::visit(Overloaded{[](Fifo) { return with_options("fifo"); },
                               [](const Asha& asha) {
                                 return with_options("asha", {{"first_rung", asha.first_rung},
                                                              {"reduction", asha.reduction},
                                                              {"promote", asha.promote}});
                               },
                               [](const Median& median) {
                                 return with_options("median", {{"interval", median.interval},
                                                                {"burn_in", median.burn_in},
                                                                {"min_trials", median.min_trials}});
                               },
                               [](const Pbt& pbt) { return with_options("pbt", options_of(pbt)); },
                               [](const Replay& replay) {
                                 return with_options("replay",
                                                     {{"schedule", settings_of(replay.schedule)}});
                               },
                               [](const Custom<Policy>& custom) {
                                 return with_options(custom.name, custom.options.entries());
                               }},
                    policy);
}

Value settings_of(const std::vector<Stretch>& schedule) {
  Value::List stretches;
  for (const Stretch& stretch : schedule)
    stretches.emplace_back(Map{{"iteration", stretch.iteration},
                               {"trial", stretch.trial},
                               {"config", stretch.config.entries()}});
  return stretches;
}

bool is_built_in(const std::string& name) {
  return std::ranges::count(searcher_names(), name) + std::ranges::count(policy_names(), name) > 0;
}

}  // namespace corral::detail
