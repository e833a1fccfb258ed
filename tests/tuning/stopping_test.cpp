#include <cmath>

#include "support/fixtures.h"
#include "support/simulation.h"

namespace corral::test {
namespace {

using namespace detail;
using Iterations = std::vector<std::int64_t>;

Study study_of(const PolicyChoice& policy, std::int64_t iterations) {
  return {.metric = "score",
          .mode = Mode::max,
          .resources = {.gpus = 1},
          .policy = policy,
          .stop = {.iterations = iterations}};
}

/// How far each trial comes, one after another, if it always scores the same.
Iterations reach(Study study, const std::vector<double>& scores, const Faults& faults = {}) {
  study.trials = static_cast<int>(scores.size());
  Simulation simulation(study, 1, faults, [&](int trial, const Config&, Model& model) {
    return Metrics{{"score", scores[trial]}, {"frames", 300 * model.steps}};
  });
  Iterations iterations;
  for (const TrialRecord& trial : simulation.run()) iterations.push_back(trial.iterations);
  return iterations;
}

/// The one trial of a study that scores `curve`.
TrialRecord trial_on(Study study, const std::vector<double>& curve, const StopRules& stop) {
  study.stop = stop;
  return Simulation(study, 1, {},
                    [&](int, const Config&, Model& model) {
                      return Metrics{{"score", curve.at(model.steps - 1)}};
                    })
      .run()
      .at(0);
}

TEST(Asha, ATrialGoesOnIfItIsInTheTopShareOfThoseSoFar) {
  // At 5 arrivals, two pass with a reduction of 2. The fifth is third at the second rung.
  EXPECT_THAT(reach(study_of(Asha{.reduction = 2}, 8), {0.5, 0.6, 0.4, 0.1, 0.55, 0.6}),
              ElementsAre(8, 8, 1, 1, 2, 8));
}

TEST(Asha, AnAutomaticFirstRungFollowsTheStopRules) {
  EXPECT_THAT(reach(study_of(Asha{.auto_first_rung = true}, 200), {1, 0}), ElementsAre(200, 10));
  EXPECT_THAT(reach(study_of(Asha{.auto_first_rung = true}, 8), {1, 0}), ElementsAre(8, 1));
}

TEST(Asha, WithoutStopRulesItFollowsTheFirstTrialThatCompletesAlsoAfterKills) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    Study study = study_of(Asha{.auto_first_rung = true}, 0);
    study.stop = {};
    study.trials = 3;
    study.seed = seed;
    study.checkpoint.every = 1;
    Simulation simulation(study, 1, {.driver_killed = 0.01}, [](int trial, const Config&, Model&) {
      return Metrics{{"score", -trial}};
    });
    simulation.loop_length = 60;
    Iterations iterations;
    for (const TrialRecord& trial : simulation.run()) iterations.push_back(trial.iterations);
    EXPECT_THAT(iterations, ElementsAre(60, 3, 3)) << "seed " << seed;
  }
}

TEST(Asha, TheGaussianProcessHearsTheScoresOfTrialsThatStillRun) {
  for (const bool is_gp : {true, false}) {
    Study study = study_of(Asha(), 16);
    study.trials = 6;
    study.search = is_gp ? SearchChoice(Gp()) : SearchChoice(Tpe());
    Simulation simulation(
        study, 2, {}, [](int trial, const Config&, Model&) { return Metrics{{"score", -trial}}; });
    simulation.run();
    EXPECT_EQ(
        std::ranges::count(simulation.observations, TrialState::running, &Observation::state) > 0,
        is_gp);
  }
}

TEST(Asha, RungsLieAtExactPowers) {
  EXPECT_THAT(reach(study_of(Asha{.first_rung = 243, .reduction = 3}, 300), {1, 0}),
              ElementsAre(300, 243));
}

TEST(Asha, ANanTrialIsStoppedAtItsFirstRungInEveryOrderOfArrival) {
  for (const PolicyChoice& policy :
       {PolicyChoice(Asha{.first_rung = 2}), PolicyChoice(Asha{.first_rung = 2, .promote = true}),
        PolicyChoice(Median{.burn_in = 2})}) {
    std::vector order{0, 1, 2, 3};
    do {
      std::vector<double> scores;
      for (const int place : order) scores.push_back(place == 0 ? NAN : place / 10.0);
      const Iterations iterations = reach(study_of(policy, 9), scores);
      EXPECT_EQ(iterations[std::ranges::find(order, 0) - order.begin()], 2);
      EXPECT_EQ(iterations[std::ranges::find(order, 3) - order.begin()], 9);
    } while (std::ranges::next_permutation(order).found);
  }
}

TEST(Asha, PromotionGoesBackForAnEarlyTrialAndNeverFavoursOneForComingFirst) {
  // The first is the worst. The second is promoted only once a third has come.
  EXPECT_THAT(reach(study_of(Asha{.reduction = 3, .promote = true}, 9),
                    {0.1, 0.9, 0.2, 0.3, 0.8, 0.4, 0.5, 0.6, 0.7}),
              ElementsAre(1, 9, 1, 1, 3, 1, 1, 1, 3));
}

TEST(Asha, ItsRungsSurviveKillsOfTheDriver) {
  const std::vector scores{0.5, 0.6, 0.4, 0.1, 0.55, 0.6, 0.2, 0.7};
  Study study = study_of(Asha{.reduction = 2}, 8);
  study.command = {"train"};
  for (study.seed = 0; study.seed < 20; ++study.seed)
    EXPECT_EQ(reach(study, scores, {.driver_killed = 0.03}), reach(study, scores));
}

TEST(Median, StopsATrialWhoseBestIsBelowTheMedianOfTheOthers) {
  EXPECT_THAT(reach(study_of(Median{.burn_in = 2}, 5), {0.5, 0.1, 0.9, 0.4, 0.6}),
              ElementsAre(5, 5, 5, 2, 5));
}

TEST(Unit, RungsIntervalsAndStopsCountAReportedValue) {
  Study study = study_of(Asha{.first_rung = 1000}, 0);
  study.unit = "frames";
  study.stop = {.steps = 2000};
  EXPECT_THAT(reach(study, {1, 0}), ElementsAre(7, 4));

  study.policy = Pbt{.interval = 1000, .synchronous = true};
  study.trials = 2;
  Simulation simulation(study, 2, {}, [](int trial, const Config&, Model& model) {
    return Metrics{{"score", trial}, {"frames", 300 * model.steps}};
  });
  simulation.run();
  ASSERT_EQ(simulation.exploits.size(), 1);
  EXPECT_EQ(simulation.exploits[0].iteration, 4);

  study.unit = "frame";
  EXPECT_THAT(Simulation(study, 2).run().at(0).failure.value_or(Failure()).message,
              HasSubstr("has no 'frame', which is the study's unit"));
}

TEST(StopRules, ATargetAPlateauOrTheTimeCompletesATrial) {
  const Study study = study_of(Fifo(), 0);
  const std::vector curve{0.1, 0.5, 0.8, 0.805, 0.7, 0.81, 0.6, 0.6, 0.6, 0.6};
  EXPECT_EQ(trial_on(study, curve, {.target = 0.8}).iterations, 3);
  EXPECT_EQ(trial_on(study, curve, {.plateau = Plateau{3}}).iterations, 9);
  EXPECT_EQ(trial_on(study, curve, {.plateau = Plateau{3, 0.05}}).iterations, 6);
  const TrialRecord timed = trial_on(study, curve, {.time = 5s});
  EXPECT_EQ(timed.state, TrialState::completed);
  EXPECT_NEAR(timed.run_time.count(), 6, 1.2) << "an iteration takes 1 to 2 s";
}

TEST(Score, IsThatOfTheLastReportThatHasTheMetric) {
  const Study study = study_of(Fifo(), 3);
  Simulation simulation(study, 1, {}, [](int, const Config&, Model& model) {
    return Metrics{{model.steps < 3 ? "score" : "test", model.steps}};
  });
  EXPECT_EQ(objective_of(study).score(simulation.run().at(0)).cost, -2);
}

TEST(Plan, ASearcherThatLearnsIsAskedOnlyWhenThereIsRoom) {
  struct Spy : Searcher {
    std::optional<Config> ask(int trial) override {
      EXPECT_EQ(completed.size(), std::max(trial - 1, 0));
      return Config();
    }
    void tell(const Observation& seen) override {
      if (seen.state == TrialState::completed) completed.insert(seen.trial);
    }
    std::set<int> completed;
  };
  Study study = study_of(Fifo(), 3);
  study.trials = 6;
  study.search =
      Custom<Searcher>{"spy", [](const AlgorithmContext&) { return std::make_unique<Spy>(); }};
  EXPECT_EQ(Simulation(study, 2).run().size(), 6);
}

}  // namespace
}  // namespace corral::test
