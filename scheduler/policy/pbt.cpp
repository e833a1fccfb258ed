#include "corral/scheduler/policy/pbt.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "corral/runtime/error.h"
#include "corral/runtime/overloaded.h"

namespace corral::detail {
namespace {

struct Member {
  double cost;
  int id;
};

std::size_t share_of(std::size_t population, double fraction) {
  return std::min(static_cast<std::size_t>(std::ceil(static_cast<double>(population) * fraction)),
                  population / 2);
}

}  // namespace

void validate(const Pbt& options) {
  const auto within = [](double value, double most) { return value >= 0 && value <= most; };
  if (options.interval < 1) throw InvalidInput("interval must be 1 or more");
  if (!within(options.donor_fraction, 0.5) || options.donor_fraction == 0) {
    throw InvalidInput("donor_fraction must be above 0 and at most 0.5");
  }
  if (!within(options.replaced_fraction, 0.5))
    throw InvalidInput("replaced_fraction must be from 0 to 0.5");
  if (!within(options.resample_probability, 1))
    throw InvalidInput("resample_probability must be from 0 to 1");
  const auto usable = [](double factor) { return factor > 0 && std::isfinite(factor); };
  if (options.factors.empty() || !std::ranges::all_of(options.factors, usable)) {
    throw InvalidInput("factors must list numbers above 0, such as [0.8, 1.2]");
  }
}

Value perturb(const Domain& domain, const Value& value, double factor) {
  return std::visit(
      Overloaded{
          [](const Value& constant) { return constant; },
          [&](const IntRange& range) {
            const auto before = static_cast<double>(std::get<std::int64_t>(value.variant()));
            double after = std::round(before * factor);
            if (after == before && factor != 1) after += (factor > 1) == (before >= 0) ? 1 : -1;
            return Value(static_cast<std::int64_t>(std::clamp(after, static_cast<double>(range.low),
                                                              static_cast<double>(range.high))));
          },
          [&](const Choice& choice) {
            const std::ptrdiff_t last = std::ssize(choice.values) - 1;
            const std::ptrdiff_t at =
                std::ranges::find(choice.values, value) - choice.values.begin();
            const bool up = at == 0 || (at < last && factor > 1);
            return choice.values[std::min(up ? at + 1 : at - 1, last)];
          },
          [&](const auto& range) {
            return Value(
                std::clamp(std::get<double>(value.variant()) * factor, range.low, range.high));
          },
      },
      domain);
}

PbtPolicy::PbtPolicy(Pbt options, Space space, std::uint64_t seed)
    : options_(std::move(options)), space_(std::move(space)), seed_(seed) {}

Ruling PbtPolicy::judge(const Report& report, const Trials& trials) {
  if (report.iteration % options_.interval != 0) return {};
  std::size_t population = 1;
  std::vector<Member> ranked;
  for (int id = 0; id < trials.size(); ++id) {
    if (id == report.trial || !trials.has_checkpoint(id)) continue;
    ++population;
    if (const auto cost = trials.saved_cost(id)) ranked.push_back({*cost, id});
  }
  std::ranges::stable_sort(ranked, {}, &Member::cost);

  const double cost = report.cost;
  const auto better = static_cast<std::size_t>(
      std::ranges::lower_bound(ranked, cost, {}, &Member::cost) - ranked.begin());
  const auto worse = static_cast<std::size_t>(
      ranked.end() - std::ranges::upper_bound(ranked, cost, {}, &Member::cost));
  const std::size_t donors = std::min(better, share_of(population, options_.donor_fraction));
  if (donors == 0 || worse >= share_of(population, options_.replaced_fraction))
    return {.next = Ruling::Next::yield, .save = true};

  Random random =
      Random(seed_).branch("pbt").branch(report.trial).branch(trials.origin(report.trial));
  const Member& donor = ranked[random.index(donors)];
  return {.next = Ruling::Next::yield,
          .clone = Ruling::Clone{donor.id, explore(trials.config(donor.id), random)}};
}

Config PbtPolicy::explore(Config config, Random& random) const {
  for (const auto& [name, domain] : space_) {
    const bool resample = random.unit() < options_.resample_probability;
    const double factor = options_.factors[random.index(options_.factors.size())];
    config.set(
        name, resample ? sample(domain, random) : perturb(domain, config.get<Value>(name), factor));
  }
  return config;
}

}  // namespace corral::detail
