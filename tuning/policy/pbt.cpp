#include "tuning/policy/pbt.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "tuning/policy/mutation.h"
#include "tuning/policy/rung.h"

namespace corral::detail {
namespace {

constexpr double kRoundingError = 1e-9;

std::size_t share_of(std::size_t population, double fraction) {
  return static_cast<std::size_t>(
      std::ceil((static_cast<double>(population) * fraction) - kRoundingError));
}

void validate_factors(const Domain& factors) {
  validate(factors);
  const auto* choice = std::get_if<Choice>(&factors);
  const auto usable = [](const Value& factor) {
    const double number = number_in(factor).value_or(0);
    return number > 0 && std::isfinite(number);
  };
  if (!(choice == nullptr ? usable(value_at(factors, 0))
                          : std::ranges::all_of(choice->values, usable)))
    throw InvalidInput("factors must be numbers above 0, as in [0.8, 1.2] or {uniform: [0.5, 2]}");
}

void validate_mutation(const std::string& name, const std::optional<Domain>& range,
                       const Space& space) {
  const auto found = space.find(name);
  if (found == space.end())
    throw InvalidInput(fmt::format("mutate: the space has no parameter '{}'; {}", name,
                                   suggest(name, keys_of(space))));
  check_key("mutate." + name, [&] {
    if (range) validate(*range);
    const auto* constant = std::get_if<Value>(range ? &*range : &found->second.domain);
    if (constant != nullptr && (range || number_in(*constant).value_or(0) == 0))
      throw InvalidInput("give it a range or a choice, as in {uniform: [0, 1]}");
  });
}

}  // namespace

void validate(const Pbt& options, const Space& space) {
  const auto is_share = [](double value) { return value >= 0 && value <= 1; };
  if (!std::isfinite(options.interval) || options.interval <= 0)
    throw InvalidInput("interval must be above 0");
  if (!std::isfinite(options.burn_in) || options.burn_in < 0)
    throw InvalidInput("burn_in must be 0 or more");
  if (!is_share(options.donor_fraction) || options.donor_fraction == 0)
    throw InvalidInput("donor_fraction must be above 0 and at most 1");
  if (!is_share(options.replaced_fraction) ||
      options.donor_fraction + options.replaced_fraction > 1 + kRoundingError) {
    throw InvalidInput(
        fmt::format("replaced_fraction must be from 0 to {:g}, which is what donor_fraction leaves",
                    1 - options.donor_fraction));
  }
  if (!is_share(options.resample_probability))
    throw InvalidInput("resample_probability must be from 0 to 1");
  validate_factors(options.factors);
  for (const auto& [name, range] : options.mutate) validate_mutation(name, range, space);
}

PbtPolicy::PbtPolicy(Pbt options, const Space& space, std::uint64_t seed)
    : options_(std::move(options)), axes_(space), seed_(seed) {}

Ruling PbtPolicy::judge(const Report& report, const Trials& trials) {
  if (!report.crosses(options_.interval) || report.step < options_.burn_in) return {};
  // A member that a resume has set back passes again the rounds that are decided already.
  if (options_.synchronous) return {report.repeated ? Ruling::Next::go_on : Ruling::Next::hold};
  return {.next = Ruling::Next::yield,
          .save = true,
          .clone = exploit(report.trial, report.cost, trials)};
}

std::vector<Wakeup> PbtPolicy::wake(const Trials& trials) {
  if (!trials.at_rest()) return {};
  std::map<double, std::vector<Wakeup>> rounds;
  for (int id = 0; id < trials.size(); ++id) {
    if (trials.held(id)) rounds[std::floor(trials.step(id) / options_.interval)].push_back({id});
  }
  std::vector<Wakeup> earliest = std::move(rounds.begin()->second);
  // Members that have lost a checkpoint, or that joined late, catch up before anyone is cloned.
  if (rounds.size() > 1) return earliest;
  for (Wakeup& member : earliest)
    member.clone =
        exploit(member.trial, trials.saved_cost(member.trial).value_or(HUGE_VAL), trials);
  return earliest;
}

std::optional<Clone> PbtPolicy::exploit(int trial, double cost, const Trials& trials) const {
  std::size_t population = 1;
  std::vector<Rung::Entry> others;
  for (int id = 0; id < trials.size(); ++id) {
    if (id == trial || trials.finished(id)) continue;
    const std::optional<double> saved = trials.saved_cost(id);
    if (saved) others.push_back({*saved, id});
    if (saved || trials.last_exploit(id) > 0) ++population;
  }
  std::ranges::stable_sort(others, {}, &Rung::Entry::cost);
  // Ties go to the lower trial number, so that members with equal costs still clone and explore.
  const auto ahead =
      static_cast<std::size_t>(std::ranges::count_if(others, [&](const Rung::Entry& other) {
        return std::pair(other.cost, other.trial) < std::pair(cost, trial);
      }));
  const auto finite = static_cast<std::size_t>(std::ranges::count_if(
      others, [](const Rung::Entry& other) { return std::isfinite(other.cost); }));
  const std::size_t donors =
      std::min({std::max<std::size_t>(share_of(population, options_.donor_fraction), 1),
                population - 1, finite});
  const bool among_worst =
      others.size() - ahead < share_of(population, options_.replaced_fraction) ||
      (!std::isfinite(cost) && options_.replaced_fraction > 0);
  if (donors == 0 || ahead < donors || !among_worst) return std::nullopt;

  Random random = Random(seed_).branch("pbt").branch(trial).branch(trials.last_exploit(trial));
  const int donor = others[random.index(donors)].trial;
  return Clone{donor, explore(trials.config(donor), random)};
}

Config PbtPolicy::explore(const Config& config, const Random& random) const {
  return axes_.config_at(axes_.point([&](std::size_t number) {
    const Axes::Axis& axis = axes_[number];
    Random own = random.branch(axis.name);
    // The parameter is new: a mutated choice has made its `when` hold, or a resume has added it.
    if (!config.contains(axis.name)) return value_at(axis.domain, own.unit());
    auto value = config.get<Value>(axis.name);
    const auto listed = options_.mutate.find(axis.name);
    const bool is_listed = listed != options_.mutate.end();
    if (!is_listed && (!options_.mutate.empty() || is_constant(axis.domain))) return value;
    const Domain range = is_listed ? listed->second.value_or(axis.domain) : axis.domain;
    const bool afresh = own.unit() < options_.resample_probability && !is_constant(range);
    const double factor = number_in(value_at(options_.factors, own.unit())).value_or(1);
    const Value drawn = value_at(range, own.unit());
    return afresh ? drawn : perturb(range, value, factor).value_or(drawn);
  }));
}

}  // namespace corral::detail
