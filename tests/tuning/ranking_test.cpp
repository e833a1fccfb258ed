#include "tuning/plan/ranking.h"

#include <cmath>

#include "support/fixtures.h"
#include "support/simulation.h"
#include "tuning/plan/extension.h"

namespace corral::test {
namespace {

using namespace detail;
using Curves = std::vector<std::vector<Metrics>>;

/// Runs a trial for each of the curves, which are all as long.
std::vector<TrialRecord> trials_reporting(Study& study, const Curves& curves) {
  study.trials = static_cast<int>(curves.size()) / study.repeats;
  study.stop.iterations = std::ssize(curves[0]);
  return Simulation(study, 2, {},
                    [&](int trial, const Config&, Model& model) {
                      return curves.at(trial).at(model.steps - 1);
                    })
      .run();
}

std::vector<Standing> ranking_after(Study study, const Curves& curves) {
  const std::vector<TrialRecord> trials = trials_reporting(study, curves);
  return ranking_of(objective_of(study), trials);
}

Curves final_losses(const std::vector<double>& losses) {
  Curves curves;
  for (const double loss : losses) curves.push_back({{{"loss", loss}}});
  return curves;
}

std::vector<int> leaders_in(const std::vector<Standing>& ranking) {
  std::vector<int> trials;
  for (const Standing& standing : ranking) trials.push_back(standing.trial);
  return trials;
}

TEST(Ranking, RepeatsRankByTheirMeanAndNotByTheLuckiestSeed) {
  const std::vector<Standing> ranking =
      ranking_after({.metric = "loss", .repeats = 3}, final_losses({0, 6, 6, 3, 2, 4}));
  EXPECT_THAT(leaders_in(ranking), ElementsAre(4, 0));
  EXPECT_EQ(ranking[0].value, 3);
  EXPECT_DOUBLE_EQ(ranking[0].spread.value_or(0), 1);
  EXPECT_THAT(ranking[0].repeats, ElementsAre(3, 4, 5));
}

TEST(Ranking, AConfigWithASeedThatDivergedComesAfterThoseWithout) {
  const std::vector<Standing> ranking =
      ranking_after({.metric = "loss", .repeats = 2}, final_losses({0, NAN, 5, 5, NAN, NAN}));
  EXPECT_THAT(leaders_in(ranking), ElementsAre(2, 0));
  EXPECT_THAT(ranking[1].repeats, ElementsAre(0));
}

TEST(Ranking, AScoreMayBeTheMeanOfTheLastReportsThatHaveTheMetric) {
  const Curves curves{{{{"loss", 9}}, {{"loss", 2}}, {{"other", 0}}, {{"loss", 4}}},
                      {{{"loss", 0}}, {{"loss", 0}}, {{"loss", 7}}, {{"loss", 1}}}};
  const std::vector<Standing> ranking =
      ranking_after({.metric = "loss", .mean_of_last = 2}, curves);
  EXPECT_THAT(leaders_in(ranking), ElementsAre(0, 1));
  EXPECT_EQ(ranking[0].value, 3);
  EXPECT_EQ(ranking[1].value, 4);
}

TEST(Ranking, AConstraintNeedsItsMetricWhichMayComeInAnyReport) {
  const auto then = [](const Metrics& first, double loss) {
    return std::vector{first, Metrics{{"loss", loss}}};
  };
  const std::vector<Standing> ranking =
      ranking_after({.metric = "loss", .constraints = {{"size", {.min = 1, .max = 20}}}},
                    {then({{"size", 21}}, 0), then({}, 1), then({{"size", NAN}}, 2),
                     then({{"size", 0}}, 3), then({{"size", 20}}, 4)});
  EXPECT_EQ(ranking[0].trial, 4);
  EXPECT_EQ(std::ranges::count(ranking, true, &Standing::feasible), 1);
}

TEST(Ranking, ATrialThatIsJudgedByItsBestReportHasTheOtherValuesOfThatReport) {
  const std::vector<Standing> ranking = ranking_after(
      {.metric = "loss", .judge_by = JudgeBy::best, .secondary_objectives = {{"gap"}, {"late"}}},
      {{{{"loss", 1}, {"gap", 5}}, {{"loss", 2}, {"gap", 0}, {"late", 7}}}});
  EXPECT_EQ(ranking[0].values, (Metrics{{"gap", 5}, {"late", 7}}));
}

TEST(Ranking, TheFrontHasJustTheFeasibleTrialsThatNoneDominates) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Random random(seed);
    Curves curves;
    const auto draw = [&] { return static_cast<double>(random.index(5)); };  // With many ties.
    for (int i = 0; i < 25; ++i)
      curves.push_back({{{"a", draw()}, {"b", draw()}, {"c", draw()}, {"d", draw()}}});
    const Study study{.metric = "a",
                      .secondary_objectives = {{"b", Mode::max}, {"c"}},
                      .constraints = {{"d", {.max = 3}}}};
    std::vector<int> expected;
    for (int i = 0; i < std::ssize(curves); ++i) {
      const Metrics& own = curves[i][0];
      const auto dominates = [&](const std::vector<Metrics>& curve) {
        const std::array gains{own.at("a") - curve[0].at("a"), curve[0].at("b") - own.at("b"),
                               own.at("c") - curve[0].at("c")};
        return curve[0].at("d") <= 3 && std::ranges::min(gains) >= 0 && std::ranges::max(gains) > 0;
      };
      if (own.at("d") <= 3 && std::ranges::none_of(curves, dominates)) expected.push_back(i);
    }
    const std::vector<Standing> ranking = ranking_after(study, curves);
    const std::vector<int> front = front_of(objective_of(study), ranking);
    EXPECT_THAT(front, ::testing::UnorderedElementsAreArray(expected)) << "seed " << seed;
    EXPECT_EQ(front.at(0), ranking[0].trial) << "the best is on the front; seed " << seed;
  }
}

TEST(Repeats, TheSearcherSeesEachConfigOnceWithItsMeanWhateverDies) {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    const Study study{.metric = "loss",
                      .trials = 4,
                      .seed = seed,
                      .space = {{"x", Uniform{0, 1}}},
                      .stop = {.iterations = 3},
                      .checkpoint = {.every = 1},
                      .max_failures = 1000,
                      .constraints = {{"size", {.max = 10}}},
                      .repeats = 3,
                      .mean_of_last = 2};
    Simulation simulation(study, 2, {.death = 0.03, .driver_killed = 0.03},
                          [](int trial, const Config&, Model& model) {
                            return Metrics{{"loss", trial + model.steps}, {"size", trial}};
                          });
    simulation.uses_sqlite = seed < 3;
    const std::vector<TrialRecord>& trials = simulation.run();
    ASSERT_EQ(trials.size(), 12);
    Search unrepeated(study.space, {.seed = seed});
    std::map<int, Observation> latest;
    for (const Observation& seen : simulation.observations) latest[seen.trial] = seen;
    ASSERT_EQ(latest.size(), 4);
    for (const auto& [number, seen] : latest) {
      const Config config = unrepeated.ask().value_or(Suggestion()).config;
      for (int repeat = 0; repeat < 3; ++repeat)
        EXPECT_EQ(trials[(3 * number) + repeat].config, config);
      EXPECT_EQ(seen.state, TrialState::completed);
      EXPECT_DOUBLE_EQ(seen.cost, (3 * number) + 1 + 2.5) << "seed " << seed;
      EXPECT_THAT(seen.violations, ElementsAre((3 * number) + 1 - 10));
    }
  }
}

TEST(Extension, TakesEveryRepeatOfTheBestFeasibleConfigsOrSaysWhyNone) {
  Study study{.metric = "loss", .constraints = {{"loss", {.min = 1}}}, .repeats = 2};
  std::vector<TrialRecord> trials = trials_reporting(study, final_losses({0, 0, 5, 5, 1, 3, 4, 4}));
  const Objective objective = objective_of(study);
  EXPECT_THAT(error_of<InvalidInput>([&] { extend_best(2, objective, study.stop, trials); }),
              HasSubstr("(4, 5, 6, 7) have met the stop rules already"));
  extend_best(2, objective, {.iterations = 2}, trials);
  for (const TrialRecord& trial : trials) EXPECT_EQ(trial.finished(), trial.id < 4);
}

}  // namespace
}  // namespace corral::test
