#include <cmath>
#include <numeric>
#include <set>

#include "support/fixtures.h"
#include "tuning/search/config_source.h"
#include "tuning/search/gaussian_process.h"
#include "tuning/search/score_warp.h"

namespace corral::test {
namespace {

using namespace detail;
using Loss = std::function<double(const Config&)>;

/// The configs of a study whose trials end in the order in which they began.
std::vector<Config> configs_of(const Space& space, const SearchOptions& options, int trials,
                               const Loss& loss, int at_once = 1) {
  Search search(space, options);
  std::vector<Config> configs;
  for (int trial = 0; trial < trials; ++trial) {
    while (std::ssize(configs) < std::min(trial + at_once, trials))
      configs.push_back(search.ask().value_or(Suggestion()).config);
    search.tell(trial, loss(configs[trial]));
  }
  return configs;
}

double least_of(const std::vector<Config>& configs, const Loss& loss) {
  return loss(std::ranges::min(configs, {}, loss));
}

Space cube() { return {{"x", Uniform{0, 1}}, {"y", Uniform{0, 1}}, {"z", Uniform{0, 1}}}; }

double bowl(const Config& config) {
  return std::pow(config.get<double>("x") - 0.8, 2) + std::pow(config.get<double>("y") - 0.8, 2) +
         std::pow(config.get<double>("z") - 0.8, 2);
}

TEST(ScoreWarp, KeepsTheOrderAndIgnoresHowBadTheWorstIs) {
  const std::vector<double> scores = warped_scores({1, 2, 3, 4, 5, 6, HUGE_VAL});
  EXPECT_TRUE(std::ranges::adjacent_find(scores, std::less_equal()) == scores.end());
  EXPECT_NEAR(std::reduce(scores.begin(), scores.end()), 0, 1e-9);
  EXPECT_EQ(warped_scores({1, 2, 3, 4, 1e9, 1e308, HUGE_VAL}), scores);
  for (const std::vector<double>& costs : std::vector<std::vector<double>>{
           {3, 3, 3}, {HUGE_VAL, HUGE_VAL}, {0, 0, 0, 9}, {-1.7e308, 0, 1.7e308}, {1}})
    EXPECT_TRUE(
        std::ranges::all_of(warped_scores(costs), [](double x) { return std::isfinite(x); }));
}

TEST(GaussianProcess, InterpolatesAndLearnsWhichCoordinateIsIdle) {
  Random random(1);
  std::vector<Inputs> points;
  std::vector<double> scores;
  for (int i = 0; i < 30; ++i) {
    points.push_back({random.unit(), random.unit()});
    scores.push_back(std::sin(6 * points.back()[0]));
  }
  GaussianProcess model({true, true}, points, scores, points.size());
  for (const auto& [mean, deviation] : model.predict({{0.4, 0}, {0.4, 1}}))
    EXPECT_NEAR(mean, std::sin(2.4), 0.02);

  const GaussianProcess::Prediction before = model.predict({{1.5, 0.5}})[0];
  model.believe({{1.5, 0.5}});
  const GaussianProcess::Prediction after = model.predict({{1.5, 0.5}})[0];
  EXPECT_NEAR(after.mean, before.mean, 1e-6);
  EXPECT_LT(after.deviation, before.deviation / 10);
}

TEST(Gp, FindsTheBranchAndTheOptimumOfAConditionalSpaceOfEveryKind) {
  const Space space{{"optimizer", Choice{{"sgd", "adam"}}},
                    {"momentum", Parameter(Uniform{0, 1}, {{"optimizer", {"sgd"}}})},
                    {"lr", LogUniform{1e-5, 1}},
                    {"batch", Choice{{256, 16, 64, 32, 128}}},
                    {"layers", IntRange{1, 8}},
                    {"epochs", Value(3)}};
  const Loss loss = [](const Config& config) {
    const bool is_sgd = config.get<std::string>("optimizer") == "sgd";
    EXPECT_EQ(config.contains("momentum"), is_sgd);
    EXPECT_EQ(config.get<int>("epochs"), 3);
    return (is_sgd ? std::pow(config.get<double>("momentum") - 0.9, 2) : 1) +
           std::pow(std::log10(config.get<double>("lr")) + 2, 2) +
           (std::pow(std::log2(config.get<double>("batch") / 64), 2) / 4) +
           (std::pow(config.get<int>("layers") - 3, 2) / 8);
  };
  for (std::uint64_t seed = 0; seed < 2; ++seed)
    EXPECT_LT(least_of(configs_of(space, {.search = Gp(), .seed = seed}, 40, loss, 4), loss), 0.1);
}

TEST(Gp, AvoidsConfigsThatFail) {
  const Loss loss = [](const Config& config) {
    return config.get<double>("x") < 0.6 ? NAN : bowl(config);
  };
  const std::vector<Config> configs = configs_of(cube(), {.search = Gp()}, 30, loss);
  const auto fails = [&](const Config& config) { return std::isnan(loss(config)); };
  EXPECT_LE(std::count_if(configs.begin() + 10, configs.end(), fails), 4) << "chance gives 12";
}

TEST(Gp, AGoodHintHelpsAndABadOneIsOutgrown) {
  const auto least_with = [](const std::vector<Config>& hints, int trials) {
    double sum = 0;
    for (std::uint64_t seed = 0; seed < 3; ++seed) {
      const std::vector<Config> configs =
          configs_of(cube(), {.search = Gp(), .seed = seed, .initial = hints}, trials, bowl);
      sum += least_of({configs.begin() + 1, configs.end()}, bowl);
    }
    return sum / 3;
  };
  EXPECT_LT(least_with({{{"x", 0.75}, {"y", 0.75}, {"z", 0.75}}}, 8), least_with({}, 8) / 2);
  EXPECT_LT(least_with({{{"x", 0.1}, {"y", 0.1}, {"z", 0.1}}}, 30), 0.005);
}

TEST(Gp, ASearcherThatIsToldOnlyTheLatestOfEachTrialChoosesTheSameConfig) {
  for (const SearchChoice& search : {SearchChoice(Gp()), SearchChoice(AutoSearch())}) {
    ConfigSource unbroken(cube(), {.search = search}, /*may_repeat=*/false);
    ConfigSource resumed(cube(), {.search = search}, /*may_repeat=*/false);
    for (int trial = 0; trial < 14; ++trial) {
      Observation latest{trial, unbroken.ask(trial).value_or(Config())};
      unbroken.tell(latest);
      if (trial % 5 != 4) {
        latest.cost = bowl(latest.config);
        latest.state = trial % 2 == 0 ? TrialState::completed : TrialState::stopped;
        unbroken.tell(latest);
      }
      resumed.tell(latest);
    }
    EXPECT_EQ(resumed.ask(14), unbroken.ask(14));
  }
}

TEST(Gp, TriesEachConfigOfAFiniteSpaceOnceEvenIfAllScoreAlike) {
  Search search({{"a", IntRange{1, 4}}, {"b", Choice{{"p", "q", "r", true}}}}, {.search = Gp()});
  std::set<std::string> tried;
  while (const std::optional<Suggestion> next = search.ask()) {
    ASSERT_TRUE(tried.insert(next->config.to_string()).second);
    search.tell(next->trial, 1);
  }
  EXPECT_EQ(tried.size(), 16);
}

/// The configs of a study whose `complete` fills in each trial's results.
std::vector<Config> configs_observed(const SearchChoice& search, int trials,
                                     const std::function<void(Observation&)>& complete) {
  ConfigSource source(cube(), {.search = search}, /*may_repeat=*/false);
  std::vector<Config> configs;
  for (int trial = 0; trial < trials; ++trial) {
    Observation seen{trial, configs.emplace_back(source.ask(trial).value_or(Config())),
                     TrialState::completed};
    complete(seen);
    source.tell(seen);
  }
  return configs;
}

TEST(Gp, ItAndTpeFindTheBestConfigThatMeetsAConstraint) {
  const auto violation = [](const Config& config) { return config.get<double>("x") - 0.3; };
  const Loss if_feasible = [&](const Config& config) {
    return violation(config) > 0 ? HUGE_VAL : bowl(config);
  };
  const auto complete = [&](Observation& seen) {
    seen.cost = bowl(seen.config);
    seen.violations = {violation(seen.config)};
  };
  // The least is 0.25, on the bound.
  EXPECT_LT(least_of(configs_observed(Gp(), 30, complete), if_feasible), 0.26);
  EXPECT_LT(least_of(configs_observed(Tpe(), 80, complete), if_feasible), 0.29);
}

TEST(Gp, SpreadsItsTrialsAlongTheFrontOfTwoObjectives) {
  // The front is the line on which y and z are 0.8. The objectives have very different units.
  const auto distance = [](const Config& config) {
    return std::hypot(config.get<double>("y") - 0.8, config.get<double>("z") - 0.8);
  };
  std::set<int> thirds_reached;
  for (const Config& config : configs_observed(Gp(), 45, [&](Observation& seen) {
         const auto x = seen.config.get<double>("x");
         seen.cost = x + distance(seen.config);
         seen.secondary_costs = {1000 * (1 - x + distance(seen.config))};
       })) {
    if (distance(config) < 0.08)
      thirds_reached.insert(static_cast<int>(config.get<double>("x") * 2.999));
  }
  EXPECT_THAT(thirds_reached, ElementsAre(0, 1, 2));
}

TEST(AutoSearch, IsTheGaussianProcessUnlessTheBudgetIsLarge) {
  const auto twelfth = [](const SearchChoice& search, int budget) {
    ConfigSource source(cube(), {.search = search}, /*may_repeat=*/false, budget);
    for (int trial = 0; trial < 11; ++trial) {
      const Config config = source.ask(trial).value_or(Config());
      source.tell({trial, config, TrialState::completed, bowl(config)});
    }
    return source.ask(11);
  };
  EXPECT_EQ(twelfth(AutoSearch(), 50), twelfth(Gp(), 50));
  EXPECT_EQ(twelfth(AutoSearch(), 5000), twelfth(Tpe(), 5000));
  EXPECT_NE(twelfth(Gp(), 50), twelfth(Tpe(), 50));
}

}  // namespace
}  // namespace corral::test
