#include <cmath>
#include <fstream>

#include "corral/codec.h"
#include "support/fixtures.h"
#include "support/records.h"
#include "workers.h"

namespace corral::test {
namespace {

/// Scores x. Each rank notes the last iteration that it began.
void steady(Trial& trial) {
  while (true) {
    std::ofstream(trial.folder() / ("last-" + std::to_string(trial.rank())))
        << trial.iteration() + 1;
    trial.report({{"score", trial.config().get<double>("x")}});
  }
}

/// Scores best at iteration 3.
void overfits(Trial& trial) {
  int steps = 0;
  trial.track("steps", steps);
  while (true) trial.report({{"score", std::abs(++steps - 3)}});
}

/// Its weight depends on its seed and on every rate that it was trained with.
void decays(Trial& trial) {
  auto weight = 1 + (static_cast<double>(trial.seed() % 100) / 100);
  trial.track("weight", weight);
  while (true) trial.report({{"score", weight *= 1 - trial.config().get<double>("rate")}});
}

class Tuning : public ScratchTest {
 protected:
  Outcome run(const std::string& trainable, const std::string& rest,
              const std::string& gpus = "8") const {
    const Outcome outcome =
        run_corral({"run", study_file(trainable, rest), "--simulate", gpus, "--out", path("out")});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome;
  }

  StudyResult result(const std::string& out = "out") const { return read_result(path(out)); }
  BestTrial best(const std::string& out = "out") const {
    return result(out).best.value_or(BestTrial());
  }
};

TEST_F(Tuning, TwelveTrialsOfFourGpusFinishUnderAshaAndAllRanksStopTogether) {
  for (const bool promote : {false, true}) {
    const StudyResult result = run_study({.trainable = "steady",
                                          .metric = "score",
                                          .trials = 12,
                                          .resources = {.gpus = 4},
                                          .space = {{"x", Uniform{0, 1}}},
                                          .policy = Asha{.promote = promote},
                                          .stop = {.iterations = 16}});
    ASSERT_EQ(result.trials.size(), 12);
    EXPECT_GE(std::ranges::count(result.trials, TrialState::stopped, &TrialResult::state), 6);
    EXPECT_EQ(result.best.value_or(BestTrial()).iteration, 16);
    for (const TrialResult& trial : result.trials) {
      EXPECT_EQ(trial.state, trial.iterations == 16 ? TrialState::completed : TrialState::stopped);
      for (const char* note : {"last-0", "last-1", "last-2", "last-3"})
        EXPECT_EQ(detail::try_read_file(result.folder / "trials" / std::to_string(trial.id) / note),
                  std::to_string(trial.iterations));
    }
  }
}

TEST_F(Tuning, AshaStopsCommandsAndRemembersItsRungsInALaterRound) {
  write("train.sh", R"(for epoch in 1 2 3; do echo "corral: {\"score\": $1}"; done; echo "$2")");
  const std::string file = write("s.yaml", R"(command: [sh, train.sh, "{x}", --extra, "{extra}"]
metric: score
mode: min
policy: asha
search: grid
trials: 1
space: {x: {int: [1, 2]}, extra: {const: 1, when: {x: 2}}})");
  ASSERT_EQ(run_corral({"run", file, "--simulate", "1", "--out", path("out")}).status, 0);
  EXPECT_THAT(detail::try_read_file(path("out/trials/0/rank-0.log")).value_or("--extra"),
              Not(HasSubstr("--extra")));
  const Outcome resumed = run_corral({"resume", path("out"), "--trials", "9"});
  EXPECT_EQ(resumed.status, 0);
  EXPECT_THAT(resumed.out, HasSubstr("The space is exhausted"));
  EXPECT_THAT(each(result(), &TrialResult::state),
              ElementsAre(TrialState::completed, TrialState::stopped));
  EXPECT_THAT(each(result(), &TrialResult::iterations), ElementsAre(3, 1));
}

TEST_F(Tuning, AGridThatIsWidenedOnResumeRunsWhatIsNew) {
  run("steady", "search: grid\nspace: {x: {choice: [1, 2]}}\nstop: {iterations: 1}");
  run_corral({"resume", path("out"), "--set", "space.x={choice: [3, 2, 1]}"});
  EXPECT_THAT(each(result(), &TrialResult::score), ElementsAre(1, 2, 3));
}

TEST_F(Tuning, TpeGivesTheSameConfigsWithAndWithoutAResume) {
  const std::string rest =
      "search: {tpe: {startup: 3}}\nspace: {x: {uniform: [0, 1]}}\ninitial: [{x: 0.5}]\nstop: "
      "{iterations: 1}\ntrials: ";
  run("steady", rest + "10", "1");
  std::filesystem::rename(path("out"), path("whole"));
  run("steady", rest + "6", "1");
  run_corral({"resume", path("out"), "--trials", "10"});
  EXPECT_EQ(each(result(), &TrialResult::config), each(result("whole"), &TrialResult::config));
  EXPECT_EQ(result().trials.at(0).config.get<double>("x"), 0.5);
}

TEST_F(Tuning, BestGivesTheCheckpointThatBelongsToTheScore) {
  const auto steps_in = [](const BestTrial& best) {
    return detail::decode<int>(
        detail::try_read_file(best.checkpoint / "steps.msgpack").value_or(""));
  };
  Study study{.trainable = "overfits",
              .metric = "score",
              .stop = {.iterations = 9},
              .checkpoint = {.every = 2}};
  const BestTrial last = run_study(study).best.value_or(BestTrial());
  EXPECT_EQ(std::tuple(last.value, last.iteration, steps_in(last)), std::tuple(6, 9, 9));
  study.judge_by = JudgeBy::best;
  const BestTrial peak = run_study(study).best.value_or(BestTrial());
  EXPECT_EQ(std::tuple(peak.value, peak.iteration, steps_in(peak)), std::tuple(0, 3, 3));
}

TEST_F(Tuning, TheWinnersScheduleIsPrintedAndReplaysToTheSameWeight) {
  const Outcome pbt = run("decays", R"(trials: 4
space: {rate: {choice: [0.01, 0.02]}}
policy: {pbt: {interval: 2, synchronous: true, mutate: {rate: {uniform: [0, 0.5]}}}}
stop: {iterations: 20})");
  ASSERT_GT(best().schedule.size(), 2);
  EXPECT_THAT(pbt.out, HasSubstr("Its schedule"));
  EXPECT_EQ(column<int>(run_corral({"best", path("out"), "--json"}).json(), "schedule", "iteration")
                .at(0),
            0);
  ASSERT_EQ(run_corral({"replay", path("out"), "--out", path("again")}).status, 0);
  EXPECT_EQ(result("again").trials.size(), 1);
  EXPECT_EQ(best("again").value, best().value);
  EXPECT_EQ(best("again").config, best().config);
}

TEST_F(Tuning, AProgramsOwnSearcherAndPolicyRunAndResume) {
  const std::string program = built("custom_policy");
  const std::string file = source_file("examples/custom_policy/study.yaml");
  EXPECT_EQ(
      Process({program, "run", file, "--simulate", "1", "--set", "trials=3", "--out", path("out")})
          .wait()
          .status,
      0);
  EXPECT_THAT(run_corral({"resume", path("out")}).err,
              HasSubstr("use the program that registers it"));
  EXPECT_EQ(Process({program, "resume", path("out"), "--trials", "100"}).wait().status, 0);
  EXPECT_EQ(result().state, StudyState::exhausted);
  EXPECT_EQ(result().trials.back().config.get<double>("lr"), 1.28);
  EXPECT_EQ(best().config.get<double>("lr"), 0.64);
}

}  // namespace

void register_tuning_parts(Registry& registry) {
  registry.trainable("steady", steady).trainable("overfits", overfits).trainable("decays", decays);
}

}  // namespace corral::test
