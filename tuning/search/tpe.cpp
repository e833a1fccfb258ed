#include "tuning/search/tpe.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "tuning/search/cost.h"

namespace corral::detail {
namespace {

// docs/performance.md says how these constants were chosen.

// The split into good and bad trials. A good trial weighs 1 / its rank, and a bad one weighs 1.
constexpr double kGoodShare = 0.12;
constexpr std::size_t kMostGood = 25;
constexpr std::size_t kMostBad = 512;
constexpr double kFailedWeight = 4;
constexpr double kRunningWeight = 0.5;
constexpr double kGoodPrior = 0.02;
constexpr double kBadPrior = 1;

// A bandwidth is a share of the good trials' spread, plus a floor that falls as trials come in.
constexpr double kSpreadShare = 0.45;
constexpr double kFloorScale = 0.5;
constexpr double kFloorDecay = 0.7;
constexpr double kBadNarrowing = 0.7;
constexpr double kNumberUniformShare = 0.03;
constexpr double kChoiceUniformShare = 0.5;

// The candidates, and their score.
constexpr int kCandidates = 24;
constexpr double kCrossover = 0.3;
constexpr double kMarginalShare = 0.2;
constexpr double kProbeShare = 0.2;
constexpr double kProbeGreed = 0.2;
constexpr double kRivalShare = 0.1;
constexpr double kConditionalRivalShare = 0.35;
constexpr double kRivalPatience = 12;

/// A value up to this far outside a narrowed range counts as lying at the range's nearer end.
constexpr double kNearlyInside = 0.25;

std::size_t hash_of(const Position& position) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(position.data()), position.size() * sizeof(double)});
}

std::optional<std::size_t> any_coordinate(const Position& position, Random& random) {
  std::vector<std::size_t> present;
  for (std::size_t coordinate = 0; coordinate < position.size(); ++coordinate) {
    if (!std::isnan(position[coordinate])) present.push_back(coordinate);
  }
  return present.empty() ? std::nullopt : std::optional(present[random.index(present.size())]);
}

/// The weighted standard deviation of one coordinate.
double spread_of(const std::vector<const Position*>& points, const std::vector<double>& weights,
                 std::size_t coordinate) {
  double total = 0;
  double sum = 0;
  double squares = 0;
  std::size_t count = 0;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const double value = (*points[i])[coordinate];
    if (std::isnan(value)) continue;
    ++count;
    total += weights[i];
    sum += weights[i] * value;
    squares += weights[i] * value * value;
  }
  constexpr double kOfUniform = 0.29;
  return count < 2 ? kOfUniform
                   : std::sqrt(std::max(0.0, (squares / total) - (sum * sum / (total * total))));
}

}  // namespace

TpeSearcher::TpeSearcher(Axes axes, std::uint64_t seed, int startup)
    : axes_(std::move(axes)),
      random_(Random(seed).branch("tpe")),
      startup_searcher_(axes_, seed),
      startup_(startup) {}

std::optional<Config> TpeSearcher::ask(int trial) {
  if (ranked_.size() - count(Tier::running) < startup_) return startup_searcher_.ask(trial);
  Random random = random_.branch(trial);
  const std::optional<Branch> branch = rival_branch(random);
  const auto [good, bad] = split(branch);
  std::vector<Kernel> kernels = kernels_for(good, bad);
  const Parzen good_density(good.points, good.weights, kGoodPrior, kernels);
  for (Kernel& kernel : kernels) kernel.bandwidth *= kBadNarrowing;
  const Parzen bad_density(bad.points, bad.weights, kBadPrior, std::move(kernels));

  std::optional<Axes::Point> chosen;
  // Once the good trials agree on a parameter, no candidate that differs in it could win. So some
  // trials are the best one with one parameter moved, to where little has been tried.
  if (!branch && !good.points.empty() && random.unit() < kProbeShare) {
    const std::optional<std::size_t> moved = any_coordinate(*good.points[0], random);
    chosen = best_of([&] { return probe(*good.points[0], moved, random); }, good_density,
                     bad_density, kProbeGreed);
  }
  if (!chosen)
    chosen =
        best_of([&] { return draw(good_density, branch, random); }, good_density, bad_density, 1);
  return chosen ? axes_.config_at(*chosen) : startup_searcher_.ask(trial);
}

/// A value of a choice, such as an optimizer, may be behind only because the rest has not been
/// tuned for it. So some trials go to a search among the trials of one such rival alone.
std::optional<TpeSearcher::Branch> TpeSearcher::rival_branch(Random& random) const {
  const Position& leader = ranked_.begin()->second;
  const double chance = random.unit();
  const auto has_rivals = [&](std::size_t axis) {
    return std::holds_alternative<Choice>(axes_[axis].domain) && !std::isnan(leader[axis]);
  };
  std::vector<std::size_t> choices;
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (chance < kRivalShare && has_rivals(axis)) choices.push_back(axis);
    // A choice that other parameters depend on is picked more often.
    for (const auto& condition : axes_[axis].conditions) {
      if (chance < kConditionalRivalShare && has_rivals(condition.first))
        choices.push_back(condition.first);
    }
  }
  if (choices.empty()) return std::nullopt;
  const std::size_t axis = choices[random.index(choices.size())];
  std::map<double, double> scored;
  for (const auto& [rank, position] : ranked_) {
    if (std::get<Tier>(rank) < Tier::failed && !std::isnan(position[axis]) &&
        position[axis] != leader[axis])
      ++scored[position[axis]];
  }
  if (scored.empty()) return std::nullopt;
  const auto [position, trials] =
      *std::next(scored.begin(), static_cast<std::ptrdiff_t>(random.index(scored.size())));
  // A rival that already has many trials is picked less often.
  return random.unit() * trials < kRivalPatience ? std::optional(Branch{axis, position})
                                                 : std::nullopt;
}

Axes::Point TpeSearcher::draw(const Parzen& density, std::optional<Branch> branch,
                              Random& random) const {
  const Position* parent = density.pick(random);
  return axes_.point([&](std::size_t axis) {
    if (branch && branch->axis == axis) return value_at(axes_[axis].domain, branch->position);
    // Parameters that do not interact are best taken from different trials.
    const Position* source = random.unit() < kCrossover ? density.pick(random) : parent;
    return value_at(axes_[axis].domain,
                    density.kernel(axis).sample(source == nullptr ? NAN : (*source)[axis], random));
  });
}

Axes::Point TpeSearcher::probe(const Position& from, std::optional<std::size_t> moved,
                               Random& random) const {
  return axes_.point([&](std::size_t axis) {
    return value_at(axes_[axis].domain,
                    axis == moved || std::isnan(from[axis]) ? random.unit() : from[axis]);
  });
}

std::optional<Axes::Point> TpeSearcher::best_of(const std::function<Axes::Point()>& candidate,
                                                const Parzen& good_density,
                                                const Parzen& bad_density, double greed) const {
  std::optional<Axes::Point> best;
  double best_score = -HUGE_VAL;
  // Candidates that have been tried do not count towards kCandidates, up to a limit of draws.
  for (int scored = 0, drawn = 0; scored < kCandidates && drawn < 10 * kCandidates; ++drawn) {
    Axes::Point point = candidate();
    const Position position = position_of(point);
    if (tried_.contains(hash_of(position))) continue;
    ++scored;
    const Parzen::LogDensity above = good_density.log_density(position);
    const Parzen::LogDensity below = bad_density.log_density(position);
    const double score = std::lerp((greed * above.joint) - below.joint,
                                   (greed * above.marginals) - below.marginals, kMarginalShare);
    if (!best || score > best_score) {
      best = std::move(point);
      best_score = score;
    }
  }
  return best;
}

void TpeSearcher::tell(const Observation& observation) {
  Tier tier = observation.state == TrialState::completed ? Tier::completed : Tier::cut_short;
  const double violation = total_violation(observation);
  if (violation > 0) tier = Tier::infeasible;
  if (observation.state == TrialState::failed || !std::isfinite(observation.cost))
    tier = Tier::failed;
  if (observation.state <= TrialState::running) tier = Tier::running;
  double shortfall = 0;
  if (tier == Tier::cut_short) shortfall = -observation.step;
  if (tier == Tier::infeasible) shortfall = violation;
  const Rank rank{tier, shortfall, tier < Tier::failed ? observation.cost : 0, observation.trial};
  if (const auto earlier = ranks_.extract(observation.trial)) {
    ranked_.erase(earlier.mapped());
    --counts_.at(static_cast<std::size_t>(std::get<Tier>(earlier.mapped())));
  }
  Axes::Point point(axes_.size());
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (observation.config.contains(axes_[axis].name))
      point[axis] = observation.config.get<Value>(axes_[axis].name);
  }
  tried_.insert(hash_of(ranked_[rank] = position_of(point)));
  ranks_[observation.trial] = rank;
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    const Domain& domain = axes_[axis].domain;
    const std::optional<Value>& value = point[axis];
    if (value && !is_constant(domain) && !lies_in(domain, *value))
      outside_.insert(observation.trial);
  }
  ++counts_.at(static_cast<std::size_t>(tier));
}

Position TpeSearcher::position_of(const Axes::Point& point) const {
  Position position(axes_.size(), NAN);
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    const std::optional<Value>& value = point[axis];
    if (!value || is_constant(axes_[axis].domain)) continue;
    const double exact = detail::position_of(axes_[axis].domain, *value).value_or(NAN);
    if (std::abs(exact - 0.5) <= 0.5 + kNearlyInside) position[axis] = std::clamp(exact, 0.0, 1.0);
  }
  return position;
}

std::pair<TpeSearcher::Side, TpeSearcher::Side> TpeSearcher::split(
    std::optional<Branch> branch) const {
  // Trials outside a narrowed space are used only until there are enough inside it. Otherwise they
  // could fill the good side for ever.
  const bool inside_only = ranked_.size() >= outside_.size() + count(Tier::running) + startup_;
  std::vector<std::pair<Tier, const Position*>> members;
  for (const auto& [rank, position] : ranked_) {
    if (inside_only && outside_.contains(std::get<int>(rank))) continue;
    if (!branch || position[branch->axis] == branch->position)
      members.emplace_back(std::get<Tier>(rank), &position);
  }
  const auto scored = std::ranges::count_if(
      members, [](const auto& member) { return member.first < Tier::failed; });
  const std::size_t wanted = std::min(
      kMostGood, static_cast<std::size_t>(std::ceil(kGoodShare * static_cast<double>(scored))));
  // A long study is thinned out, so that the cost of a config does not grow with it.
  const std::size_t stride = 1 + (members.size() / kMostBad);
  Side good;
  Side bad;
  std::size_t place = 0;
  for (const auto& [tier, position] : members) {
    if (++place <= wanted) {
      good.points.push_back(position);
      good.weights.push_back(1 / static_cast<double>(place));
    } else if (tier == Tier::running) {
      bad.points.push_back(position);
      bad.weights.push_back(kRunningWeight);
    } else if (place % stride == 0) {
      bad.points.push_back(position);
      bad.weights.push_back(static_cast<double>(stride) *
                            (tier == Tier::failed ? kFailedWeight : 1));
    }
  }
  return {std::move(good), std::move(bad)};
}

std::vector<Kernel> TpeSearcher::kernels_for(const Side& good, const Side& bad) const {
  const double floor =
      kFloorScale *
      std::pow(static_cast<double>(1 + good.points.size() + bad.points.size()), -kFloorDecay);
  std::vector<Kernel> kernels;
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    const Domain& domain = axes_[axis].domain;
    if (const auto* choice = std::get_if<Choice>(&domain)) {
      kernels.push_back(
          {.categories = choice->values.size(), .uniform_share = kChoiceUniformShare});
      continue;
    }
    // In a domain with steps, the kernel must be wide enough to reach the neighbouring values.
    const double part_of_a_cell =
        count_values(domain) ? 0.4 / static_cast<double>(count_values(domain).value_or(1)) : 0;
    kernels.push_back(
        {.bandwidth = std::max(part_of_a_cell,
                               floor + (kSpreadShare * spread_of(good.points, good.weights, axis))),
         .uniform_share = kNumberUniformShare});
  }
  return kernels;
}

}  // namespace corral::detail
