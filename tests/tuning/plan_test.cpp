#include "tuning/plan/plan.h"

#include "support/fixtures.h"
#include "support/simulation.h"

namespace corral::test {
namespace {

using namespace detail;

PlanSpec spec_of(int trials, int gpus) {
  return {.objective = {"score"},
          .trials = trials,
          .resources = {.gpus = gpus},
          .space = {{"x", Uniform{0, 1}}},
          .stop = {.iterations = 4}};
}

/// A plan whose only trial has been placed, at time 0.
class OneTrial {
 public:
  explicit OneTrial(const PlanSpec& spec) : plan(spec, {simulated_node(1)}) {
    plan.begin();
    on(event::Placed{}, 0s);
  }

  Effects on(const Event& event, Seconds now = 0s) { return plan.on({0, 1}, event, now); }
  Effects report(double score, Seconds now = 0s) {
    return on(event::Reported{{{"score", score}}}, now);
  }

  Plan plan;
};

template <class What>
bool orders(const Effects& decisions) {
  return decisions.actions.size() == 1 && std::holds_alternative<What>(decisions.actions[0].what);
}

TEST(Plan, RunsAsManyAsFitUnlessLimited) {
  PlanSpec spec = spec_of(10, 2);
  Simulation unlimited(spec, 8);
  unlimited.run();
  EXPECT_EQ(unlimited.most_at_once, 4);
  spec.max_concurrent = 3;
  Simulation limited(spec, 8);
  limited.run();
  EXPECT_EQ(limited.most_at_once, 3);
}

TEST(Plan, APopulationLargerThanTheNodeTakesTurns) {
  PlanSpec spec = spec_of(3, 1);
  spec.policy = Pbt{.replaced_fraction = 0};
  Simulation simulation(spec, 1);
  simulation.run();
  std::vector<int> reporters;
  for (const ReportRecord& report : simulation.reports) reporters.push_back(report.position.trial);
  EXPECT_THAT(reporters, ElementsAre(0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2));
}

TEST(Plan, IgnoresAnAttemptThatIsOver) {
  PlanSpec spec = spec_of(1, 1);
  spec.max_failures = 1;
  OneTrial trial(spec);
  trial.on(event::Exited{Failure{"killed"}});
  EXPECT_THAT(trial.report(1).actions, IsEmpty());
  EXPECT_EQ(trial.plan.trials()[0].iterations, 0);
}

TEST(Plan, ByDefaultCheckpointsEveryFiveMinutes) {
  OneTrial trial(spec_of(1, 1));
  EXPECT_TRUE(orders<action::Continue>(trial.report(1, 4min)));
  EXPECT_TRUE(orders<action::Save>(trial.report(1, 6min)));
  EXPECT_EQ(trial.on(event::Saved{}, 6min).to_write.size(), 1);
  EXPECT_TRUE(orders<action::Continue>(trial.report(1, 10min)));
}

TEST(Plan, ATrialIsNotCompleteUntilItsLastCheckpointIsOnDisk) {
  OneTrial trial(spec_of(1, 1));
  trial.on(event::Reported{{{"score", 1}}, true});
  const CheckpointId last = trial.on(event::Saved{}).to_write.at(0).checkpoint;
  trial.on(event::Exited{});
  EXPECT_FALSE(trial.plan.trials()[0].finished());
  EXPECT_EQ(trial.plan.state(), StudyState::running);
  trial.plan.stored(last);
  EXPECT_EQ(trial.plan.trials()[0].state, TrialState::completed);
  EXPECT_EQ(trial.plan.state(), StudyState::finished);
}

TEST(Plan, TheFinalStateReplacesTheLastReportsCheckpointOnlyOnceItIsOnDisk) {
  PlanSpec spec = spec_of(1, 1);
  spec.checkpoint = {.every = 1, .keep = 2};
  OneTrial trial(spec);
  trial.report(1);
  const CheckpointId of_report = trial.on(event::Saved{}).to_write.at(0).checkpoint;
  EXPECT_TRUE(orders<action::Save>(trial.on(event::Returned{})));
  const CheckpointId of_return = trial.on(event::Saved{}).to_write.at(0).checkpoint;
  EXPECT_NE(of_return, of_report);

  EXPECT_THAT(trial.plan.stored(of_report).to_delete, IsEmpty());
  EXPECT_FALSE(trial.plan.trials()[0].finished());
  EXPECT_THAT(trial.plan.stored(of_return).to_delete, ElementsAre(of_report));
  EXPECT_EQ(trial.plan.trials()[0].state, TrialState::completed);
}

TEST(Plan, ASlowDiskSkipsTheCheckpointThatTheFinalStateReplaces) {
  PlanSpec spec = spec_of(1, 1);
  spec.checkpoint = {.every = 1, .keep = 2};
  OneTrial trial(spec);
  for (int score = 3; score > 0; --score) {
    trial.report(score);
    trial.on(event::Saved{});
  }
  trial.on(event::Returned{});
  EXPECT_THAT(trial.on(event::Saved{}).to_delete, ElementsAre(CheckpointId{0, 0, 3}));
}

TEST(Plan, AnEmptyFinalStateReplacesNoCheckpoint) {
  PlanSpec spec = spec_of(1, 1);
  spec.checkpoint.every = 1;
  OneTrial trial(spec);
  trial.report(1);
  trial.plan.stored(trial.on(event::Saved{}).to_write.at(0).checkpoint);
  trial.on(event::Returned{});
  EXPECT_THAT(trial.on(event::Saved{.empty = true}).to_delete, IsEmpty());
  EXPECT_EQ(trial.plan.trials()[0].state, TrialState::completed);
}

TEST(Plan, ASlowDiskSkipsCheckpointsButNeverTheOneThatItIsWriting) {
  PlanSpec spec = spec_of(1, 1);
  spec.stop.iterations = 100;
  spec.checkpoint.every = 1;
  OneTrial trial(spec);
  for (int score = 9; score > 0; --score) {
    trial.report(score);
    trial.on(event::Saved{});
  }
  std::vector<std::int64_t> waiting;
  for (const CheckpointRecord& save : trial.plan.trials()[0].checkpoints)
    waiting.push_back(save.checkpoint.iteration);
  EXPECT_THAT(waiting, ElementsAre(1, 9));
}

TEST(Plan, WindingUpWaitsForASlowTrialAndNotForAFrozenOne) {
  OneTrial trial(spec_of(1, 1));
  trial.report(1, 1min);
  trial.plan.wind_up(StudyState::interrupted, 1min);
  EXPECT_THAT(trial.plan.tick(3min).actions, IsEmpty());
  EXPECT_TRUE(orders<action::Kill>(trial.plan.tick(3min + 11s)));
  trial.on(event::Exited{Failure{"killed"}});
  EXPECT_EQ(trial.plan.trials()[0].failures, 0);
  EXPECT_EQ(trial.plan.state(), StudyState::interrupted);
}

PlanSpec random_spec(Random& random) {
  PlanSpec spec = spec_of(1 + static_cast<int>(random.index(8)), 1);
  spec.seed = random.next();
  spec.space["gpus"] = Choice{{1, 2, 4}};
  spec.gpus_parameter = "gpus";
  spec.max_failures = static_cast<int>(random.index(3));
  spec.checkpoint.keep = 1 + static_cast<int>(random.index(2));
  spec.timeout.iteration = 5s;
  if (random.index(4) > 0) spec.checkpoint.every = random.index(4);
  if (random.index(4) == 0) spec.max_concurrent = 2;
  const auto interval = static_cast<double>(1 + random.index(2));
  const std::vector<PolicyChoice> policies{Fifo(),
                                           Asha{.reduction = 2},
                                           Asha{.reduction = 2, .promote = true},
                                           Median{.min_trials = 1},
                                           Pbt{.interval = interval},
                                           Pbt{.interval = interval, .synchronous = true}};
  spec.policy = policies[random.index(policies.size())];
  if (random.index(4) == 0) spec.search = Tpe{.startup = 2};
  if (random.index(4) == 0) spec.objective.judge_by = JudgeBy::best;
  spec.can_save = make_policy(spec)->uses_checkpoints() || random.index(3) > 0;
  return spec;
}

TEST(Plan, EveryTrialEndsWhateverDiesAndWhenever) {
  const Faults faults{
      .death = 0.03, .freeze = 0.01, .driver_killed = 0.01, .interrupted = 0.01, .damage = 0.05};
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const PlanSpec spec = random_spec(random);
    Simulation simulation(spec, 4 + static_cast<int>(random.index(5)), faults);
    std::vector<TrialRecord> trials;
    ASSERT_NO_THROW(trials = simulation.run());
    ASSERT_EQ(trials.size(), spec.trials);
    for (const TrialRecord& trial : trials) {
      if (trial.state == TrialState::failed) {
        ASSERT_EQ(trial.failures, spec.max_failures + 1);
      } else {
        ASSERT_EQ(trial.iterations == 4, trial.state == TrialState::completed);
        // A stopped trial's may have been found damaged while it was held.
        ASSERT_TRUE(trial.state == TrialState::stopped ||
                    (trial.current_checkpoint() != nullptr) == spec.can_save);
      }
    }
  }
}

TEST(Plan, LostNodesCostNoRetryAndNoFinalCheckpoint) {
  const Faults faults{.driver_killed = 0.005, .interrupted = 0.005, .node_lost = 0.05};
  std::size_t losses = 0;
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const PlanSpec spec = random_spec(random);
    Simulation simulation(spec, Nodes(4, simulated_node(4)), faults);
    std::vector<TrialRecord> trials;
    ASSERT_NO_THROW(trials = simulation.run());
    losses += simulation.checkpoints_lost;
    for (const TrialRecord& trial : trials) {
      ASSERT_EQ(trial.failures, 0);
      if (trial.state == TrialState::stopped) continue;
      ASSERT_EQ(trial.iterations, 4);
      ASSERT_EQ(trial.current_checkpoint() != nullptr, spec.can_save);
    }
  }
  EXPECT_GT(losses, 100);
}

TEST(Plan, ATrialThatReturnsEndsWithItsFinalStateWhateverDiesAndWhenever) {
  const Faults faults{.death = 0.03,
                      .freeze = 0.01,
                      .driver_killed = 0.02,
                      .interrupted = 0.01,
                      .trial_stopped = 0.005,
                      .damage = 0.05,
                      .node_lost = 0.03};
  std::map<bool, int> final_states;  // By whether the last report had a checkpoint too.
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    PlanSpec spec = random_spec(random);
    spec.stop = {};
    spec.can_save = true;
    Simulation simulation(spec, Nodes(3, simulated_node(4)), faults);
    simulation.loop_length = 4;
    std::vector<TrialRecord> trials;
    ASSERT_NO_THROW(trials = simulation.run());
    for (const TrialRecord& trial : trials) {
      const bool completed = trial.state == TrialState::completed;
      for (const CheckpointRecord& save : trial.checkpoints) {
        const bool is_final = completed && &save == trial.current_checkpoint();
        ASSERT_EQ(simulation.on_disk(save.checkpoint).returns, is_final ? 1 : 0);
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
  EXPECT_GT(final_states[false], 500);
  EXPECT_GT(final_states[true], 500);
}

TEST(Plan, KeepsEveryGpuOfSixtyFourNodesBusy) {
  Simulation simulation(spec_of(600, 1), Nodes(64, simulated_node(8)));
  simulation.run();
  EXPECT_EQ(simulation.most_at_once, 512);
}

TEST(Plan, AnyTrialCanBeStoppedAtAnyMoment) {
  const Faults faults{.death = 0.02,
                      .freeze = 0.01,
                      .driver_killed = 0.005,
                      .interrupted = 0.005,
                      .trial_stopped = 0.05};
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const PlanSpec spec = random_spec(random);
    ASSERT_NO_THROW(Simulation(spec, 4 + static_cast<int>(random.index(5)), faults).run());
  }
}

TEST(Plan, AStoppedTrialSavesAtItsNextReport) {
  OneTrial trial(spec_of(1, 1));
  EXPECT_THAT(trial.plan.stop(0, 0s).actions, IsEmpty());
  EXPECT_TRUE(trial.plan.must_stop(0));
  EXPECT_TRUE(orders<action::Save>(trial.report(1)));
  trial.plan.stored(trial.on(event::Saved{}).to_write.at(0).checkpoint);
  EXPECT_EQ(trial.plan.trials()[0].state, TrialState::stopped);
}

}  // namespace
}  // namespace corral::test
