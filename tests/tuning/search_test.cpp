#include <cmath>
#include <set>

#include "support/fixtures.h"
#include "tuning/search/config_source.h"
#include "tuning/search/tpe.h"

namespace corral::test {
namespace {

using namespace detail;

std::vector<Config> draws(const Space& space, const SearchOptions& options, std::size_t most) {
  Search search(space, options);
  std::vector<Config> configs;
  for (auto next = search.ask(); next && configs.size() < most; next = search.ask()) {
    configs.push_back(next->config);
    search.tell(next->trial, static_cast<double>(next->trial % 7));
  }
  return configs;
}

template <class T>
std::map<T, int> tally(const std::vector<Config>& configs, const std::string& name) {
  std::map<T, int> counts;
  for (const Config& config : configs) {
    if (config.contains(name)) ++counts[config.get<T>(name)];
  }
  return counts;
}

/// The configs that TPE gives in a serial study of `loss`.
std::vector<Config> tune(const Space& space, std::uint64_t seed, int trials,
                         const std::function<double(const Config&)>& loss) {
  Search search(space, {.search = Tpe(), .seed = seed});
  std::vector<Config> configs;
  for (int trial = 0; trial < trials; ++trial)
    search.tell(trial, loss(configs.emplace_back(search.ask().value_or(Suggestion()).config)));
  return configs;
}

TEST(RandomSearch, CoversEachDomainWithItsDistribution) {
  const std::vector<Config> configs =
      draws({{"lr", LogUniform{1e-4, 1}},
             {"layers", IntRange{1, 3}},
             {"batch", IntRange{.low = 1, .high = 1000, .log = true}},
             {"width", IntRange{16, 70, 16}},
             {"drop", Uniform{0, 0.3, 0.1}}},
            {.seed = 7}, 3000);
  const auto below = [&](const std::string& name, double limit) {
    return static_cast<double>(std::ranges::count_if(
        configs, [&](const Config& config) { return config.get<double>(name) < limit; }));
  };
  EXPECT_NEAR(below("lr", 1e-2), 1500, 120);
  EXPECT_NEAR(below("batch", 22.5), 1500, 120);
  for (const int layers : {1, 2, 3}) EXPECT_NEAR(tally<int>(configs, "layers")[layers], 1000, 120);
  for (const int width : {16, 32, 48, 64})
    EXPECT_NEAR(tally<int>(configs, "width")[width], 750, 120);
  for (const double drop : {0.0, 0.1, 0.2, 0.3})
    EXPECT_NEAR(tally<double>(configs, "drop")[drop], 750, 120);
}

TEST(RandomSearch, AValueDependsOnlyOnSeedTrialAndName) {
  const auto lr = [](const Space& space, std::uint64_t seed, int trial) {
    return draws(space, {.seed = seed}, 9).at(trial).get<double>("lr");
  };
  const Space alone{{"lr", Uniform{0, 1}}};
  EXPECT_EQ(lr(alone, 1, 5), lr({{"a", Uniform{0, 1}}, {"lr", Uniform{0, 1}}}, 1, 5));
  EXPECT_NE(lr(alone, 1, 5), lr(alone, 2, 5));
  EXPECT_NE(lr(alone, 1, 5), lr(alone, 1, 6));
}

TEST(Sobol, PutsOnePointInEachStratumOfEveryParameterAndEachCellOfTheFirstTwo) {
  Space space{{"constant", Value(1)}};
  for (int axis = 10; axis < 47; ++axis) space["x" + std::to_string(axis)] = Uniform{0, 1};
  const std::vector<Config> configs = draws(space, {.search = Sobol(), .seed = 3}, 256);
  const auto cell = [](const Config& config, int axis, int cells) {
    return static_cast<int>(config.get<double>("x" + std::to_string(axis)) * cells);
  };
  for (int axis = 10; axis < 47; ++axis) {
    std::set<int> strata;
    for (const Config& config : configs) strata.insert(cell(config, axis, 256));
    EXPECT_EQ(strata.size(), 256) << axis;
  }
  std::set<std::pair<int, int>> cells;
  for (const Config& config : configs) cells.emplace(cell(config, 10, 16), cell(config, 11, 16));
  EXPECT_EQ(cells.size(), 256);
}

TEST(Search, NoSearcherRepeatsAConfigOfAFiniteSpaceAndEachSaysWhenNoneIsLeft) {
  const Space space{{"optimizer", Choice{{"sgd", "adam"}}},
                    {"momentum", {Uniform{0, 0.9, 0.1}, {{"optimizer", {"sgd"}}}}},
                    {"accelerate", {Choice{{true, false}}, {{"momentum", {0.9}}}}},
                    {"layers", IntRange{.low = 1, .high = 20, .log = true}}};
  for (const SearchChoice& search : {SearchChoice(RandomSearch()), SearchChoice(GridSearch()),
                                     SearchChoice(Sobol()), SearchChoice(Tpe())}) {
    const std::vector<Config> configs =
        draws(space, {.search = search, .initial = {{{"optimizer", "adam"}, {"layers", 7}}}}, 1000);
    std::set<std::string> distinct;
    for (const Config& config : configs) {
      distinct.insert(config.to_string());
      EXPECT_EQ(config.contains("momentum"), config.get<std::string>("optimizer") == "sgd");
      EXPECT_EQ(config.contains("accelerate"), config.get("momentum", 0.0) == 0.9);
    }
    EXPECT_EQ(configs.at(0).to_string(), "layers=7 optimizer=adam");
    EXPECT_EQ(configs.size(), 20 * (1 + 9 + 2));
    EXPECT_EQ(distinct.size(), configs.size());
  }
}

TEST(Search, ASpaceOfConstantsIsRepeated) { EXPECT_EQ(draws({{"x", Value(1)}}, {}, 5).size(), 5); }

TEST(Tpe, FindsTheBranchAndItsOptimumFarBetterThanChance) {
  const Space space{{"kind", Choice{{"a", "b", "c"}}},
                    {"lr", LogUniform{1e-6, 1}},
                    {"x", {Uniform{0, 1}, {{"kind", {"b"}}}}}};
  const auto loss = [](const Config& config) {
    return std::abs(std::log10(config.get<double>("lr")) + 2) +
           (config.contains("x") ? std::abs(config.get<double>("x") - 0.3) : 1);
  };
  std::vector<double> regrets;
  for (std::uint64_t seed = 0; seed < 11; ++seed)
    regrets.push_back(loss(std::ranges::min(tune(space, seed, 100, loss), {}, loss)));
  std::ranges::sort(regrets);
  EXPECT_LT(regrets[5], 0.05) << "random search's median is about 0.25";
}

/// The geometric mean distance from each of eight configs, asked for at once, to the nearest of the
/// others.
double spacing_of_eight(std::uint64_t seed, bool told_of_running) {
  TpeSearcher tpe(Axes({{"x", Uniform{0, 1}}}), seed, 10);
  std::vector<double> batch;
  for (int trial = 0; trial < 38; ++trial) {
    const Config config = tpe.ask(trial).value_or(Config());
    const auto x = config.get<double>("x");
    if (trial < 30) tpe.tell({trial, config, TrialState::completed, std::abs(x - 0.5)});
    if (trial >= 30) batch.push_back(x);
    if (trial >= 30 && told_of_running) tpe.tell({trial, config});
  }
  double total = 0;
  for (const double& x : batch) {
    double nearest = 1;
    for (const double& other : batch)
      nearest = &other == &x ? nearest : std::min(nearest, std::abs(x - other));
    EXPECT_GT(nearest, 0);
    total += std::log(nearest);
  }
  return std::exp(total / 8);
}

TEST(Tpe, ConcurrentTrialsGetPointsThatAreSpreadApart) {
  double aware = 0;
  double blind = 0;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    aware += spacing_of_eight(seed, true);
    blind += spacing_of_eight(seed, false);
  }
  EXPECT_GT(aware, 1.5 * blind);
}

TEST(Tpe, LearnsToAvoidConfigsThatFail) {
  // Half of the space fails, and nothing in the scores points away from it.
  const auto fails = [](const Config& config) { return config.get<int>("batch") > 512; };
  std::int64_t late_failures = 0;
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    const std::vector<Config> configs =
        tune({{"batch", IntRange{1, 1024}}, {"x", Uniform{0, 1}}}, seed, 70,
             [&](const Config& config) { return fails(config) ? NAN : config.get<double>("x"); });
    late_failures += std::count_if(configs.begin() + 20, configs.end(), fails);
  }
  EXPECT_LT(late_failures, 500 / 10);
}

/// The share of TPE's next configs that lie within 0.15 of `aim`, after it has been told of 40
/// trials over [0, 1].
double share_near(double aim, const Uniform& range,
                  const std::function<Observation(double x)>& outcome) {
  int near = 0;
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    ConfigSource source({{"x", range}}, {.search = Tpe(), .seed = seed}, false);
    for (int trial = 0; trial < 40; ++trial) {
      Observation seen = outcome(trial / 40.0);
      seen.trial = trial;
      seen.config = {{"x", trial / 40.0}};
      source.tell(seen);
    }
    const auto x = source.ask(40).value_or(Config()).get<double>("x");
    EXPECT_TRUE(x >= range.low && x <= range.high);
    near += std::abs(x - aim) < 0.15 ? 1 : 0;
  }
  return near / 50.0;
}

TEST(Tpe, RanksStoppedTrialsByHowFarTheyCameAndThenByScore) {
  const auto outcome = [](double x) {
    const bool far = x > 0.6;
    return Observation{.state = TrialState::stopped,
                       .cost = far ? 5 + std::abs(x - 0.8) : x,
                       .step = far ? 4.0 : 1.0};
  };
  EXPECT_GT(share_near(0.8, {0, 1}, outcome), 0.6);
}

TEST(Tpe, LearnsFromARoundWhoseSpaceWasWiderOrNarrower) {
  const auto outcome = [](double x) {
    return Observation{.state = TrialState::completed, .cost = std::abs(x - 0.7)};
  };
  const auto best_is_outside = [&](double x) {
    return x < 0.2 ? Observation{.state = TrialState::completed, .cost = -1} : outcome(x);
  };
  EXPECT_GT(share_near(0.7, {0.5, 1}, best_is_outside), 0.6);
  EXPECT_GT(share_near(0.7, {-2, 3}, outcome), 0.6);
  EXPECT_GT(share_near(0.7, {0.2, 0.65}, outcome), 0.6);
}

}  // namespace
}  // namespace corral::test
