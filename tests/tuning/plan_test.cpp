#include "tuning/plan/plan.h"

#include "support/fixtures.h"
#include "support/simulation.h"

namespace corral::test {
namespace {

using namespace detail;

#ifdef __SANITIZE_ADDRESS__
constexpr std::uint64_t kSeeds = 500;  // Each takes ten times as long.
#else
constexpr std::uint64_t kSeeds = 3000;
#endif

/// A history on the real store takes far longer than one in memory.
constexpr int kSeedsForEachOnSqlite = 50;

Study study_of(int trials, int gpus) {
  return {.metric = "score",
          .trials = trials,
          .resources = {.gpus = gpus},
          .space = {{"x", Uniform{0, 1}}},
          .stop = {.iterations = 4}};
}

/// A plan whose only trial has been placed, at time 0.
class OneTrial {
 public:
  explicit OneTrial(const Study& study) : plan(study, {}, {simulated_node(1)}) {
    plan.on(event::Tick{}, 0s);
    plan.on(event::Suggested{Config{{"x", 0.5}}}, 0s);
    on(event::Placed{}, 0s);
  }

  Effects on(const decltype(event::OfAttempt::what)& what, Seconds now = 0s) {
    return plan.on(event::OfAttempt{{0, 1}, what}, now);
  }
  Effects stored(CheckpointId id) { return plan.on(event::Stored{id}, 0s); }
  Effects tick(Seconds now) { return plan.on(event::Tick{now}, now); }
  Effects report(double score, Seconds now = 0s) {
    return on(event::Reported{{{"score", score}}}, now);
  }

  Plan plan;
};

template <class What>
bool is_only_action(const Effects& effects) {
  return effects.actions.size() == 1 && std::holds_alternative<What>(effects.actions[0].what);
}

TEST(Plan, RunsAsManyAsFitUnlessLimited) {
  Study study = study_of(10, 2);
  Simulation unlimited(study, 8);
  unlimited.run();
  EXPECT_EQ(unlimited.most_at_once, 4);
  study.max_concurrent = 3;
  Simulation limited(study, 8);
  limited.run();
  EXPECT_EQ(limited.most_at_once, 3);
}

TEST(Plan, APopulationLargerThanTheNodeTakesTurns) {
  Study study = study_of(3, 1);
  study.policy = Pbt{.replaced_fraction = 0};
  Simulation simulation(study, 1);
  simulation.run();
  std::vector<int> reporters;
  for (const ReportRecord& report : simulation.reports) reporters.push_back(report.position.trial);
  EXPECT_THAT(reporters, ElementsAre(0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2));
}

TEST(Plan, IgnoresAnAttemptThatIsOver) {
  Study study = study_of(1, 1);
  study.max_failures = 1;
  OneTrial trial(study);
  trial.on(event::Exited{Failure{"killed"}});
  EXPECT_THAT(trial.report(1).actions, IsEmpty());
  EXPECT_EQ(trial.plan.trials()[0].iterations, 0);
}

TEST(Plan, ByDefaultCheckpointsEveryFiveMinutes) {
  OneTrial trial(study_of(1, 1));
  EXPECT_TRUE(is_only_action<action::Continue>(trial.report(1, 4min)));
  EXPECT_TRUE(is_only_action<action::Save>(trial.report(1, 6min)));
  EXPECT_EQ(trial.on(event::Saved{}, 6min).checkpoints.to_write.size(), 1);
  EXPECT_TRUE(is_only_action<action::Continue>(trial.report(1, 10min)));
}

TEST(Plan, ATrialIsNotCompleteUntilItsLastCheckpointIsOnDisk) {
  OneTrial trial(study_of(1, 1));
  trial.on(event::Reported{{{"score", 1}}, true});
  const CheckpointId last = trial.on(event::Saved{}).checkpoints.to_write.at(0).checkpoint;
  trial.on(event::Exited{});
  EXPECT_FALSE(trial.plan.trials()[0].finished());
  EXPECT_EQ(trial.plan.state(), StudyState::running);
  trial.stored(last);
  EXPECT_EQ(trial.plan.trials()[0].state, TrialState::completed);
  EXPECT_EQ(trial.plan.state(), StudyState::finished);
}

TEST(Plan, ATrialIsSetBackByTheLossOfItsLatestCheckpointEvenIfNoLoadWaitsForIt) {
  Study study = study_of(1, 1);
  study.checkpoint = {.every = 1, .keep = 2};
  OneTrial trial(study);
  trial.report(1);
  const CheckpointId earlier = trial.on(event::Saved{}).checkpoints.to_write.at(0).checkpoint;
  trial.report(2);
  const CheckpointId latest = trial.on(event::Saved{}).checkpoints.to_write.at(0).checkpoint;
  EXPECT_THAT(trial.plan.on(event::Lost{earlier}, 0s).set_back, IsEmpty());
  EXPECT_THAT(trial.plan.on(event::Lost{latest}, 0s).set_back, ElementsAre(0));
}

TEST(Plan, TheFinalStateReplacesTheLastReportsCheckpointOnlyOnceItIsOnDisk) {
  Study study = study_of(1, 1);
  study.checkpoint = {.every = 1, .keep = 2};
  OneTrial trial(study);
  trial.report(1);
  const CheckpointId of_report = trial.on(event::Saved{}).checkpoints.to_write.at(0).checkpoint;
  EXPECT_TRUE(is_only_action<action::Save>(trial.on(event::Returned{})));
  const CheckpointId of_return = trial.on(event::Saved{}).checkpoints.to_write.at(0).checkpoint;
  EXPECT_NE(of_return, of_report);

  EXPECT_THAT(trial.stored(of_report).checkpoints.to_delete, IsEmpty());
  EXPECT_FALSE(trial.plan.trials()[0].finished());
  EXPECT_THAT(trial.stored(of_return).checkpoints.to_delete, ElementsAre(of_report));
  EXPECT_EQ(trial.plan.trials()[0].state, TrialState::completed);
}

TEST(Plan, ASlowDiskSkipsTheCheckpointThatTheFinalStateReplaces) {
  Study study = study_of(1, 1);
  study.checkpoint = {.every = 1, .keep = 2};
  OneTrial trial(study);
  for (int score = 3; score > 0; --score) {
    trial.report(score);
    trial.on(event::Saved{});
  }
  trial.on(event::Returned{});
  EXPECT_THAT(trial.on(event::Saved{}).checkpoints.to_delete, ElementsAre(CheckpointId{0, 0, 3}));
}

TEST(Plan, AnEmptyFinalStateReplacesNoCheckpoint) {
  Study study = study_of(1, 1);
  study.checkpoint.every = 1;
  OneTrial trial(study);
  trial.report(1);
  trial.stored(trial.on(event::Saved{}).checkpoints.to_write.at(0).checkpoint);
  trial.on(event::Returned{});
  EXPECT_THAT(trial.on(event::Saved{.empty = true}).checkpoints.to_delete, IsEmpty());
  EXPECT_EQ(trial.plan.trials()[0].state, TrialState::completed);
}

TEST(Plan, ASlowDiskSkipsCheckpointsButNeverTheOneThatItIsWriting) {
  Study study = study_of(1, 1);
  study.stop.iterations = 100;
  study.checkpoint.every = 1;
  OneTrial trial(study);
  for (int score = 9; score > 0; --score) {
    trial.report(score);
    trial.on(event::Saved{});
  }
  std::vector<std::int64_t> waiting;
  for (const CheckpointRecord& record : trial.plan.trials()[0].checkpoints)
    waiting.push_back(record.checkpoint.iteration);
  EXPECT_THAT(waiting, ElementsAre(1, 9));
}

TEST(Plan, WindingUpWaitsForASlowTrialAndNotForAFrozenOne) {
  OneTrial trial(study_of(1, 1));
  trial.report(1, 1min);
  trial.plan.on(event::WindUp{}, 1min);
  EXPECT_THAT(trial.tick(3min).actions, IsEmpty());
  EXPECT_TRUE(is_only_action<action::Kill>(trial.tick(3min + 11s)));
  trial.on(event::Exited{Failure{"killed"}});
  EXPECT_EQ(trial.plan.trials()[0].failures, 0);
  EXPECT_EQ(trial.plan.state(), StudyState::interrupted);
}

Study random_study(Random& random) {
  Study study = study_of(1 + static_cast<int>(random.index(8)), 1);
  study.seed = random.next();
  study.space["gpus"] = Choice{{1, 2, 4}};
  study.gpus_parameter = "gpus";
  study.max_failures = static_cast<int>(random.index(3));
  study.checkpoint.keep = 1 + static_cast<int>(random.index(2));
  study.timeout.iteration = 5s;
  if (random.index(4) > 0) study.checkpoint.every = random.index(4);
  if (random.index(4) == 0) study.max_concurrent = 2;
  const auto interval = static_cast<double>(1 + random.index(2));
  const std::vector<PolicyChoice> policies{Fifo(),
                                           Asha{.reduction = 2},
                                           Asha{.reduction = 2, .promote = true},
                                           Median{.min_trials = 1},
                                           Pbt{.interval = interval},
                                           Pbt{.interval = interval, .synchronous = true}};
  study.policy = policies[random.index(policies.size())];
  if (random.index(4) == 0) study.search = Tpe{.startup = 2};
  if (random.index(4) == 0) study.judge_by = JudgeBy::best;
  if (!make_policy(study)->uses_checkpoints() && random.index(3) == 0) study.command = {"train"};
  return study;
}

TEST(Plan, EveryTrialEndsWhateverDiesAndWhenever) {
  const Faults faults{.death = 0.03,
                      .freeze = 0.01,
                      .driver_killed = 0.01,
                      .interrupted = 0.01,
                      .slow_driver = 0.3,
                      .damage = 0.05};
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const Study study = random_study(random);
    Simulation simulation(study, 4 + static_cast<int>(random.index(5)), faults);
    simulation.uses_sqlite = seed % kSeedsForEachOnSqlite == 0;
    std::vector<TrialRecord> trials;
    ASSERT_NO_THROW(trials = simulation.run());
    ASSERT_EQ(trials.size(), study.trials);
    for (const TrialRecord& trial : trials) {
      if (trial.state == TrialState::failed) {
        ASSERT_EQ(trial.failures, study.max_failures + 1);
      } else {
        ASSERT_EQ(trial.iterations == 4, trial.state == TrialState::completed);
        // A stopped trial's may have been found damaged while it was held.
        ASSERT_TRUE(trial.state == TrialState::stopped ||
                    (trial.current_checkpoint() != nullptr) == study.command.empty());
      }
    }
  }
}

TEST(Plan, LostNodesCostNoRetryAndNoFinalCheckpoint) {
  const Faults faults{
      .driver_killed = 0.005, .interrupted = 0.005, .slow_driver = 0.3, .node_lost = 0.05};
  std::size_t losses = 0;
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const Study study = random_study(random);
    Simulation simulation(study, Nodes(4, simulated_node(4)), faults);
    simulation.uses_sqlite = seed % kSeedsForEachOnSqlite == 0;
    std::vector<TrialRecord> trials;
    ASSERT_NO_THROW(trials = simulation.run());
    losses += simulation.checkpoints_lost;
    for (const TrialRecord& trial : trials) {
      ASSERT_EQ(trial.failures, 0);
      if (trial.state == TrialState::stopped) continue;
      ASSERT_EQ(trial.iterations, 4);
      ASSERT_EQ(trial.current_checkpoint() != nullptr, study.command.empty());
    }
  }
  EXPECT_GT(losses, kSeeds / 20);
}

TEST(Plan, FaultsOfTheMachineCostNoRetryAndStopAStudyThatCanThenBeResumed) {
  const Faults faults{
      .slow_driver = 0.3, .unreadable = 0.1, .machine_fault = 0.03, .machine_broken = 0.005};
  std::size_t halts = 0;
  for (std::uint64_t seed = 0; seed < kSeeds / 3; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Simulation simulation(random_study(random), 4, faults);
    simulation.uses_sqlite = seed % kSeedsForEachOnSqlite == 0;
    std::vector<TrialRecord> trials;
    ASSERT_NO_THROW(trials = simulation.run());
    halts += simulation.halts;
    for (const TrialRecord& trial : trials) {
      ASSERT_EQ(trial.failures, 0);
      ASSERT_NE(trial.state, TrialState::failed);
    }
  }
  EXPECT_GT(halts, kSeeds / 20);
}

TEST(Plan, CommandsThatSaveAtSomeReportsEndUnderEveryPolicy) {
  const Faults faults{.death = 0.02,
                      .driver_killed = 0.01,
                      .interrupted = 0.01,
                      .trial_stopped = 0.002,
                      .slow_driver = 0.3,
                      .damage = 0.05};
  std::size_t exploits = 0;
  for (std::uint64_t seed = 0; seed < kSeeds / 3; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Study study = random_study(random);
    study.command = {"train"};
    study.checkpoint.path = "{trial_dir}/state";
    Simulation simulation(study, 4, faults);
    simulation.uses_sqlite = seed % kSeedsForEachOnSqlite == 0;
    simulation.skipped_saves = static_cast<double>(random.index(3)) / 2;
    std::vector<TrialRecord> trials;
    ASSERT_NO_THROW(trials = simulation.run());
    exploits += simulation.exploits.size();
    for (const TrialRecord& trial : trials)
      ASSERT_TRUE(trial.state != TrialState::completed || trial.iterations == 4);
  }
  EXPECT_GT(exploits, kSeeds / 30);
}

TEST(Plan, AReportWithoutTheMetricIsJudgedAtTheNextThatHasIt) {
  Study study = study_of(4, 1);
  study.stop = {.iterations = 9, .plateau = Plateau{.patience = 2}};
  for (const PolicyChoice& policy : std::vector<PolicyChoice>{Asha{}, Median{.min_trials = 1}}) {
    study.policy = policy;
    Simulation simulation(study, 1, {}, [](int trial, const Config&, Model& model) {
      const double score = (trial * 100.0) - static_cast<double>(model.steps);
      return model.steps % 3 == 0 ? Metrics{{"score", score}} : Metrics{{"other", 0}};
    });
    std::vector<std::int64_t> lengths;
    for (const TrialRecord& trial : simulation.run()) lengths.push_back(trial.iterations);
    EXPECT_THAT(lengths, ElementsAre(9, 3, 3, 3));
  }
}

TEST(Plan, ATrialThatReturnsEndsWithItsFinalStateWhateverDiesAndWhenever) {
  const Faults faults{.death = 0.03,
                      .freeze = 0.01,
                      .driver_killed = 0.02,
                      .interrupted = 0.01,
                      .trial_stopped = 0.005,
                      .slow_driver = 0.3,
                      .damage = 0.05,
                      .node_lost = 0.03};
  std::map<bool, int> final_states;  // By whether the last report had a checkpoint too.
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Study study = random_study(random);
    study.stop = {};
    study.command.clear();
    Simulation simulation(study, Nodes(3, simulated_node(4)), faults);
    simulation.uses_sqlite = seed % kSeedsForEachOnSqlite == 0;
    simulation.loop_length = 4;
    std::vector<TrialRecord> trials;
    ASSERT_NO_THROW(trials = simulation.run());
    for (const TrialRecord& trial : trials) {
      const bool completed = trial.state == TrialState::completed;
      for (const CheckpointRecord& record : trial.checkpoints) {
        const bool is_final = completed && &record == trial.current_checkpoint();
        ASSERT_EQ(simulation.on_disk(record.checkpoint).returns, is_final ? 1 : 0);
      }
      if (!completed) continue;
      ASSERT_NE(trial.current_checkpoint(), nullptr);
      ++final_states[trial.current_checkpoint()->checkpoint.after_report];
      // A clone that had nothing left to do has no report of its own.
      if (trial.last) {
        ASSERT_EQ(trial.checkpoint_of(*trial.last), trial.current_checkpoint());
      }
    }
  }
  EXPECT_GT(final_states[false], kSeeds / 4);
  EXPECT_GT(final_states[true], kSeeds / 4);
}

TEST(Plan, KeepsEveryGpuOfSixtyFourNodesBusy) {
  Simulation simulation(study_of(600, 1), Nodes(64, simulated_node(8)));
  simulation.run();
  EXPECT_EQ(simulation.most_at_once, 512);
}

TEST(Plan, AnyTrialCanBeStoppedAtAnyMoment) {
  const Faults faults{.death = 0.02,
                      .freeze = 0.01,
                      .driver_killed = 0.005,
                      .interrupted = 0.005,
                      .trial_stopped = 0.05,
                      .slow_driver = 0.3};
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const Study study = random_study(random);
    ASSERT_NO_THROW(Simulation(study, 4 + static_cast<int>(random.index(5)), faults).run());
  }
}

TEST(Plan, EveryTrialEndsThoughRanksDoNotWaitAtReports) {
  const Faults faults{.death = 0.02,
                      .freeze = 0.01,
                      .driver_killed = 0.005,
                      .interrupted = 0.005,
                      .trial_stopped = 0.01,
                      .slow_driver = 0.3,
                      .recalled = 0.01,
                      .went_on = 0.9};
  std::size_t not_awaited = 0;
  for (std::uint64_t seed = 0; seed < kSeeds / 6; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Study study = random_study(random);
    study.stop.iterations = 12;
    Simulation simulation(study, 4, faults);
    simulation.uses_sqlite = seed % kSeedsForEachOnSqlite == 0;
    ASSERT_NO_THROW(simulation.run());
    not_awaited += simulation.reports_not_awaited;
  }
  EXPECT_GT(not_awaited, kSeeds / 6) << "the histories must have such reports";
}

TEST(Plan, AStoppedTrialSavesAtItsNextReport) {
  OneTrial trial(study_of(1, 1));
  EXPECT_THAT(trial.plan.on(event::StopTrial{0}, 0s).actions, IsEmpty());
  EXPECT_TRUE(trial.plan.must_stop(0));
  EXPECT_TRUE(is_only_action<action::Save>(trial.report(1)));
  trial.stored(trial.on(event::Saved{}).checkpoints.to_write.at(0).checkpoint);
  EXPECT_EQ(trial.plan.trials()[0].state, TrialState::stopped);
}

}  // namespace
}  // namespace corral::test
