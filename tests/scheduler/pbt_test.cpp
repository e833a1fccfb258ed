#include <cmath>

#include "support/fixtures.h"

namespace corral::test {
namespace {

using namespace detail;

std::vector<TrialRecord> population(const std::vector<double>& scores) {
  std::vector<TrialRecord> trials;
  for (const double score : scores) {
    const int id = static_cast<int>(trials.size());
    TrialRecord& trial = trials.emplace_back(TrialRecord{
        {.iterations = 2, .config = {{"lr", 0.1 * (id + 1)}}, .metrics = {{"score", score}}},
        id,
        TrialState::running});
    trial.saves.push_back({trial.position(), trial});
  }
  return trials;
}

/// The donor of each trial, or -1.
std::vector<int> donors_in(const std::vector<TrialRecord>& trials, const Pbt& options = {}) {
  const Objective objective{"score", Mode::max};
  PbtPolicy policy(options, {{"lr", Uniform{0, 1}}}, 1);
  std::vector<int> donors(trials.size());
  for (const TrialRecord& trial : trials) {
    const Ruling ruling = policy.judge({trial.id, trial.iterations, objective.cost(trial.metrics)},
                                       Trials(trials, objective));
    donors[trial.id] = ruling.clone ? ruling.clone->source : -1;
  }
  return donors;
}

TEST(Pbt, TheWorstQuarterClonesTheBestQuarter) {
  EXPECT_THAT(donors_in(population({0.5, 0.9, 0.1, 0.6})), ElementsAre(-1, -1, 1, -1));
}

TEST(Pbt, NobodyIsReplacedBetweenIntervalsOrByAnEqual) {
  EXPECT_THAT(donors_in(population({0.9, 0.1}), {.interval = 3}), ElementsAre(-1, -1));
  EXPECT_THAT(donors_in(population({0.5, 0.5, 0.5})), ElementsAre(-1, -1, -1));
}

TEST(Pbt, AFreshCloneDoesNotPassOnWhatItInherited) {
  std::vector<TrialRecord> trials = population({0.1, 0.9, 0.5});
  trials[1].origin = trials[1].saves.back().standing.origin = 1;
  EXPECT_THAT(donors_in(trials), ElementsAre(2, -1, -1));
}

TEST(Pbt, ATrialWithoutAFiniteScoreRanksLastInEveryOrder) {
  for (const double broken : {std::nan(""), HUGE_VAL}) {
    EXPECT_THAT(donors_in(population({broken, 0.1, 0.5, 0.9})), ElementsAre(3, -1, -1, -1));
    EXPECT_THAT(donors_in(population({0.1, 0.5, 0.9, broken})), ElementsAre(-1, -1, -1, 2));
    EXPECT_THAT(donors_in(population({broken, broken})), ElementsAre(-1, -1));
  }
}

TEST(Pbt, MutationStaysInsideTheDomain) {
  EXPECT_EQ(perturb(Uniform{0.8, 0.99}, 0.9, 1.2), Value(0.99));
  EXPECT_EQ(perturb(IntRange{1, 8}, 4, 1.2), Value(5));
  EXPECT_EQ(perturb(IntRange{1, 8}, 1, 0.8), Value(1));
  EXPECT_EQ(perturb(IntRange{1, 8}, 1, 1.2), Value(2));
  const Choice sizes{{16, 32, 64}};
  EXPECT_EQ(perturb(sizes, 32, 1.2), Value(64));
  EXPECT_EQ(perturb(sizes, 32, 0.8), Value(16));
  EXPECT_EQ(perturb(sizes, 64, 1.2), Value(32));
  EXPECT_EQ(perturb(Choice{{"only"}}, "only", 1.2), Value("only"));
}

TEST(RandomSearch, CoversEachDomainWithItsDistribution) {
  const Space space{{"lr", LogUniform{1e-4, 1}}, {"layers", IntRange{1, 3}}};
  std::map<int, int> layers;
  int below_middle = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const Config config = random_config(space, 7, trial);
    ++layers[config.get<int>("layers")];
    below_middle += config.get<double>("lr") < 1e-2 ? 1 : 0;
  }
  EXPECT_NEAR(below_middle, 1500, 120);
  ASSERT_EQ(layers.size(), 3);
  for (const int count : {1, 2, 3}) EXPECT_NEAR(layers[count], 1000, 120);
}

TEST(RandomSearch, AValueDependsOnlyOnSeedTrialAndName) {
  const auto lr = [](const Space& space, int seed, int trial) {
    return random_config(space, seed, trial).get<double>("lr");
  };
  const Space alone{{"lr", Uniform{0, 1}}};
  EXPECT_EQ(lr(alone, 1, 5), lr({{"a", Uniform{0, 1}}, {"lr", Uniform{0, 1}}}, 1, 5));
  EXPECT_NE(lr(alone, 1, 5), lr(alone, 2, 5));
  EXPECT_NE(lr(alone, 1, 5), lr(alone, 1, 6));
}

}  // namespace
}  // namespace corral::test
