#include "tuning/policy/pbt.h"

#include <cmath>

#include "support/fixtures.h"
#include "support/simulation.h"
#include "tuning/plan/ranking.h"
#include "tuning/policy/mutation.h"

namespace corral::test {
namespace {

using namespace detail;
using ::testing::AnyOf;
using ::testing::DoubleEq;
using ::testing::Each;
using ::testing::Gt;
using ::testing::Le;

std::vector<TrialRecord> population(const std::vector<double>& scores) {
  std::vector<TrialRecord> trials;
  for (const double score : scores) {
    const int id = static_cast<int>(trials.size());
    TrialRecord& trial = trials.emplace_back(TrialRecord{
        {.iterations = 2, .config = {{"lr", 0.1 * (id + 1)}}, .metrics = {{"score", score}}},
        id,
        TrialState::running});
    trial.checkpoints.push_back({trial.position(), trial});
  }
  return trials;
}

/// The donor of each trial, or -1.
std::vector<int> donors_in(const std::vector<TrialRecord>& trials, const Pbt& options = {}) {
  const Objective objective{"score", Mode::max};
  PbtPolicy policy(options, {{"lr", Uniform{0, 1}}}, 1);
  std::vector<int> donors(trials.size());
  for (const TrialRecord& trial : trials) {
    const Ruling ruling = policy.judge({trial.id, 2, 2, 1, objective.cost(trial.metrics)},
                                       Trials(policy_view_of(trials, objective), false));
    donors[trial.id] = ruling.clone ? ruling.clone->source : -1;
  }
  return donors;
}

TEST(Pbt, TheWorstQuarterClonesTheBestQuarter) {
  EXPECT_THAT(donors_in(population({0.5, 0.9, 0.1, 0.6})), ElementsAre(-1, -1, 1, -1));
}

TEST(Pbt, NobodyIsReplacedBetweenIntervals) {
  EXPECT_THAT(donors_in(population({0.9, 0.1}), {.interval = 3}), ElementsAre(-1, -1));
}

TEST(Pbt, APopulationThatIsStuckAlikeStillExplores) {
  EXPECT_THAT(donors_in(population({0.5, 0.5, 0.5})), ElementsAre(-1, -1, 0));
}

TEST(Pbt, AFreshCloneDoesNotPassOnWhatItInherited) {
  std::vector<TrialRecord> trials = population({0.1, 0.9, 0.5});
  trials[1].exploit = trials[1].checkpoints.back().state.exploit = 1;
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
  EXPECT_EQ(perturb(IntRange{16, 256, 16}, 32, 1.2), Value(48));
  EXPECT_EQ(perturb(Uniform{0, 0.5, 0.1}, 0.2, 1.2), Value(0.3));
  const Choice sizes{{16, 32, 64}};
  EXPECT_EQ(perturb(sizes, 32, 1.2), Value(64));
  EXPECT_EQ(perturb(sizes, 32, 0.8), Value(16));
  EXPECT_EQ(perturb(sizes, 64, 1.2), Value(32));
  EXPECT_EQ(perturb(Choice{{"only"}}, "only", 1.2), Value("only"));
}

Study pbt_study(int members, const Pbt& options, std::int64_t iterations) {
  return {.metric = "score",
          .mode = Mode::max,
          .trials = members,
          .resources = {.gpus = 1},
          .space = {{"lr", Uniform{0.1, 1}}},
          .policy = options,
          .stop = {.iterations = iterations}};
}

/// The configs that exploits have made of the donors', in a population of 8.
std::vector<std::pair<Config, Config>> mutations(const Space& space, const Pbt& options) {
  Study study = pbt_study(8, options, 30);
  study.space = space;
  Simulation simulation(study, 8);
  simulation.run();
  std::vector<std::pair<Config, Config>> pairs;
  for (const Exploit& exploit : simulation.exploits)
    pairs.emplace_back(exploit.donor.state.config, exploit.config);
  EXPECT_GT(pairs.size(), 20);
  return pairs;
}

TEST(Pbt, MutateNamesWhatChangesAndWithinWhichRange) {
  const Space space{{"lr", Choice{{0.001, 0.01}}},
                    {"momentum", Value(0.8)},
                    {"decay", Value(1.0)},
                    {"width", IntRange{1, 99}}};
  std::set<double> rates;
  std::set<double> momenta;
  for (const auto& [before, after] :
       mutations(space, {.mutate = {{"lr", LogUniform{0.001, 1}},
                                    {"momentum", Choice{{0.8, 0.9, 0.99}}},
                                    {"decay", std::nullopt}}})) {
    EXPECT_EQ(after.get<int>("width"), before.get<int>("width"));
    EXPECT_THAT(after.get<double>("decay") / before.get<double>("decay"),
                AnyOf(DoubleEq(0.8), DoubleEq(1.2)));
    rates.insert(after.get<double>("lr"));
    momenta.insert(after.get<double>("momentum"));
  }
  EXPECT_THAT(momenta, ElementsAre(0.8, 0.9, 0.99));
  EXPECT_GE(*rates.begin(), 0.001);
  EXPECT_THAT(*rates.rbegin(), AllOf(Gt(0.02), Le(1)));
}

TEST(Pbt, FactorsMayBeARange) {
  std::set<double> factors;
  for (const auto& [before, after] : mutations(
           {{"x", Value(1.0)}}, {.factors = Uniform{0.5, 2}, .mutate = {{"x", std::nullopt}}}))
    factors.insert(after.get<double>("x") / before.get<double>("x"));
  EXPECT_GT(factors.size(), 20);
  EXPECT_THAT(factors, Each(AllOf(Gt(0.499), Le(2))));
}

TEST(Pbt, AMutatedChoiceBringsItsOwnParameters) {
  const Space space{{"optimizer", Choice{{"sgd", "adam"}}},
                    {"momentum", {Uniform{0, 1}, {{"optimizer", {"sgd"}}}}}};
  for (const auto& [before, after] : mutations(space, {}))
    EXPECT_EQ(after.contains("momentum"), after.get<std::string>("optimizer") == "sgd");
}

TEST(Pbt, NobodyIsReplacedDuringTheBurnIn) {
  Simulation simulation(pbt_study(4, {.burn_in = 6}, 12), 4);
  simulation.run();
  ASSERT_THAT(simulation.exploits, Not(IsEmpty()));
  for (const Exploit& exploit : simulation.exploits) EXPECT_GE(exploit.iteration, 6);
}

TEST(Pbt, EveryCloneRestoresTheVeryStateThatEarnedTheDonorsScore) {
  Study study = pbt_study(8, {}, 12);
  study.checkpoint = {.every = 3, .keep = 1};
  Random random(1);
  // The score is the state, and no two are alike.
  Simulation simulation(study, 2, {}, [&](int, const Config&, Model& model) {
    const double before = model.weights.empty() ? 0 : model.weights[0];
    model.weights = {random.unit()};
    return Metrics{{"before", before}, {"score", model.weights[0]}};
  });
  simulation.run();
  EXPECT_GT(simulation.exploits.size(), 10);
  for (const Exploit& exploit : simulation.exploits) {
    const CheckpointId next{exploit.trial, exploit.number, exploit.donor.checkpoint.iteration + 1};
    const auto first = std::ranges::find(simulation.reports, next, &ReportRecord::position);
    ASSERT_NE(first, simulation.reports.end());
    EXPECT_EQ(first->metrics.at("before"), exploit.donor.state.metrics.at("score"));
  }
}

TEST(SynchronousPbt, AllOutsideTheTopFifthCopyFromItAtTheSameIterationOnAnyNode) {
  const Study study = pbt_study(10,
                                {.interval = 2,
                                 .synchronous = true,
                                 .donor_fraction = 0.2,
                                 .replaced_fraction = 0.8,
                                 .resample_probability = 0,
                                 .factors = Uniform{0.5, 2}},
                                6);
  std::vector<std::vector<Config>> outcomes;
  for (const int gpus : {10, 3}) {
    Simulation simulation(study, gpus, {}, [](int trial, const Config&, Model&) {
      return Metrics{{"score", trial}};
    });
    std::vector<Config>& configs = outcomes.emplace_back();
    for (const TrialRecord& trial : simulation.run()) {
      configs.push_back(trial.config);
      EXPECT_TRUE(gpus < 10 || trial.attempts == 1) << "members that fit wait in place";
    }
    EXPECT_EQ(simulation.exploits.size(), 2 * 8);
    for (const Exploit& exploit : simulation.exploits) {
      EXPECT_GE(exploit.donor.checkpoint.trial, 8);
      EXPECT_EQ(exploit.donor.checkpoint.iteration, exploit.iteration);
    }
  }
  EXPECT_EQ(outcomes[0], outcomes[1]);
}

/// Each trial's config and score at the end. A score sums the rates that its weights trained with.
std::vector<std::pair<Config, Metrics>> outcome_of(const Study& study, int gpus,
                                                   const Faults& faults, bool uses_sqlite = false) {
  Simulation simulation(study, gpus, faults, [](int, const Config& config, Model& model) {
    model.weights.resize(1);
    return Metrics{{"score", model.weights[0] += config.get<double>("lr")}};
  });
  simulation.uses_sqlite = uses_sqlite;
  std::vector<std::pair<Config, Metrics>> outcome;
  for (const TrialRecord& trial : simulation.run())
    outcome.emplace_back(trial.config, trial.metrics);
  return outcome;
}

TEST(SynchronousPbt, GivesTheSameResultWhateverDiesAndWhenever) {
  const Faults faults{.death = 0.01,
                      .driver_killed = 0.02,
                      .interrupted = 0.005,
                      .slow_driver = 0.3,
                      .unreadable = 0.02,
                      .machine_fault = 0.01};
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Study study =
        pbt_study(2 + static_cast<int>(random.index(5)),
                  {.interval = static_cast<double>(1 + random.index(3)), .synchronous = true}, 8);
    study.seed = seed;
    study.max_failures = 1000;
    if (random.index(4) > 0) study.checkpoint.every = random.index(5);
    const int gpus = 1 + static_cast<int>(random.index(6));
    ASSERT_EQ(outcome_of(study, gpus, faults, seed % 50 == 0), outcome_of(study, 8, {}));
  }
}

/// Has trial 1 clone trial 0 at its second report. Trial 0 saves at each report, and waits.
class ClonesOnce final : public Policy {
 public:
  Ruling judge(const Report& report, const Trials& trials) override {
    if (report.trial == 0) return {Ruling::Next::hold};
    if (report.iteration != 2 || trials.last_exploit(1) > 0) return {};
    return {.clone = Clone{0, {{"lr", 7.0}}}};
  }
  bool uses_checkpoints() const override { return true; }
};

TEST(Resuming, AnExploitThatAKillHasUndoneIsDecidedAgain) {
  Study study = pbt_study(2, {}, 4);
  study.policy = Custom<Policy>{"once", [](auto&&...) { return std::make_unique<ClonesOnce>(); }};
  // Trial 1's own checkpoint of that report has reached the disk, and then its exploit is lost.
  std::vector<TrialRecord> trials = population({0.9, 0.1});
  for (TrialRecord& trial : trials) {
    trial.cleared = trial.step = 2;
    trial.checkpoints = {{trial.position(), trial, CheckpointRecord::Place::disk}};
  }
  trials[1].exploit = 1;
  Plan plan(study, {}, {simulated_node(2)}, {trials});
  plan.reopen(/*retry_failed=*/false);
  for (const int id : {0, 1}) plan.recall({1, {id, 0, 2}, trials[id].metrics});

  EXPECT_EQ(plan.on(event::Tick{}, 0s).exploits.size(), 1);
  EXPECT_EQ(plan.trials()[1].config.get<double>("lr"), 7);
  EXPECT_FALSE(plan.trials()[0].held) << "a ruling that stands is not asked for again";
}

TEST(SynchronousPbt, FinishesWhenMembersFailForGood) {
  int with_both = 0;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Study study = pbt_study(6, {.synchronous = true}, 10);
    study.seed = seed;
    Simulation simulation(study, 4, {.death = 0.02});
    const std::vector<TrialRecord> trials = simulation.run();
    const auto failed = std::ranges::count(trials, TrialState::failed, &TrialRecord::state);
    EXPECT_EQ(std::ranges::count(trials, TrialState::completed, &TrialRecord::state), 6 - failed);
    with_both += failed > 0 && failed < 6 ? 1 : 0;
  }
  EXPECT_GT(with_both, 10);
}

/// Figure 2 of Jaderberg et al. 2017: maximise 1.2 - (x^2 + y^2), by climbing 1.2 - (h0 x^2 + h1
/// y^2).
double best_of_toy_problem(const PolicyChoice& policy, std::uint64_t seed) {
  Study study = pbt_study(2, {}, 200);
  study.seed = seed;
  study.policy = policy;
  study.space = {{"h0", Uniform{0, 1}}, {"h1", Uniform{0, 1}}};
  study.initial = {{{"h0", 1}, {"h1", 0}}, {{"h0", 0}, {"h1", 1}}};
  Simulation simulation(study, 2, {}, [](int, const Config& config, Model& model) {
    std::vector<double>& theta = model.weights;
    theta.resize(2, 0.9);
    theta[0] -= 0.05 * 2 * config.get<double>("h0") * theta[0];
    theta[1] -= 0.05 * 2 * config.get<double>("h1") * theta[1];
    return Metrics{{"score", 1.2 - (theta[0] * theta[0]) - (theta[1] * theta[1])}};
  });
  return ranking_of(objective_of(study), simulation.run()).at(0).value;
}

TEST(Pbt, ReachesTheOptimumOfThePapersToyProblemWhichTheSameWorkersAloneDoNot) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    EXPECT_NEAR(best_of_toy_problem(Fifo(), seed), 0.39, 1e-6);
    EXPECT_NEAR(best_of_toy_problem(Pbt{.interval = 4}, seed), 1.2, 0.01) << "seed " << seed;
  }
}

}  // namespace
}  // namespace corral::test
