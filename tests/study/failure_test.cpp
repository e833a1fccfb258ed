#include <unistd.h>

#include <cmath>
#include <csignal>
#include <iostream>

#include "support/fixtures.h"
#include "workers.h"

namespace corral::test {
namespace {

using ::testing::StartsWith;

/// Rank 1 fails in the way that the config's `how` says, at iteration 2 of the first attempt. Rank
/// 0 ignores SIGTERM, and waits for rank 1 in a collective.
void goes_wrong(Trial& trial) {
  std::signal(SIGTERM, SIG_IGN);
  std::signal(SIGBUS, SIG_DFL);  // In place of a sanitizer's handler.
  int steps = 0;
  trial.track("steps", steps);
  const auto how = trial.config().get<std::string>("how");
  while (true) {
    if (trial.rank() == 1 && steps == 2 &&
        std::filesystem::create_directory(trial.folder() / "once")) {
      std::cout << "loading shard 7\n";
      if (how == "exits") ::_exit(9);
      if (how == "bus error") std::raise(SIGBUS);
      if (how == "freezes") std::raise(SIGSTOP);
      if (how == "returns") return;
      throw std::runtime_error(how);
    }
    trial.report({{"score", trial.mean(++steps)}});
  }
}

void fails_at_once(Trial& trial) {
  if (trial.id() == trial.config().get("sound", -1)) trial.finish({{"score", 1}});
  throw std::runtime_error("cannot open run-" + std::to_string(trial.id()) + ".csv");
}

void scores_as_told(Trial& trial) {
  const std::vector<Metrics> reports{
      {{"score", std::nan("")}}, {{"score", -HUGE_VAL}}, {{"other", 0}}, {{"score", 5}}};
  trial.report(reports.at(trial.id()));
}

class Failures : public ScratchTest {
 protected:
  static Study study_that(const std::string& how) {
    return {.trainable = "goes_wrong",
            .metric = "score",
            .resources = {.gpus = 2},
            .space = {{"how", Value(how)}},
            .stop = {.iterations = 4},
            .checkpoint = {.every = 1}};
  }

  TrialResult trial_of(const Study& study) { return run_study(study).trials.at(0); }
  std::string error_of_trial(const Study& study) { return trial_of(study).error.value_or(""); }
};

TEST_F(Failures, TheFirstCauseComesWithItsRankAndTheEndOfItsLog) {
  EXPECT_EQ(error_of_trial(study_that("exits")),
            "rank 1 exited with status 9\nthe last lines of rank-1.log:\n  | loading shard 7");
  EXPECT_EQ(error_of_trial(study_that("bad shape")),
            "rank 1: bad shape\nthe last lines of rank-1.log:\n  | loading shard 7");
}

TEST_F(Failures, AFrozenRankIsCaughtByTheIterationTimeoutAndRetried) {
  Study study = study_that("freezes");
  study.timeout.iteration = 2s;
  EXPECT_THAT(error_of_trial(study),
              StartsWith("timed out: no report for 2 s (timeout.iteration)"));
  study.max_failures = 5;
  EXPECT_EQ(trial_of(study).metrics.at("score"), 4);
}

TEST_F(Failures, AFrozenRankIsCaughtByTheTrialTimeoutAndByTheStudyTimeout) {
  Study study = study_that("freezes");
  study.max_failures = 5;
  study.timeout = {.trial = 0.5s};
  const TrialResult trial = trial_of(study);
  EXPECT_THAT(trial.error.value_or(""), HasSubstr("(timeout.trial)"));
  EXPECT_EQ(trial.attempts, 1);
  study.timeout = {.study = 0.5s, .grace = 0.1s};
  EXPECT_EQ(run_study(study).state, StudyState::timed_out);
}

TEST_F(Failures, RanksThatReportDifferentNumbersOfTimesGiveBothCounts) {
  EXPECT_THAT(error_of_trial(study_that("returns")),
              AllOf(HasSubstr("rank 0 averages 16 bytes after 2 reports"),
                    HasSubstr("rank 1 has returned after 2 reports")));
}

TEST_F(Failures, OutOfGpuMemoryIsLabelledAndNotRetried) {
  Study study = study_that("CUDA out of memory. Tried to allocate 2.00 GiB");
  study.max_failures = 3;
  const TrialResult trial = trial_of(study);
  EXPECT_THAT(trial.error.value_or(""), StartsWith("out of GPU memory: rank 1: CUDA"));
  EXPECT_TRUE(trial.out_of_memory);
  EXPECT_EQ(trial.attempts, 1);
}

TEST_F(Failures, ADeathBySigbusNamesSharedMemoryAsALikelyCause) {
  EXPECT_THAT(error_of_trial(study_that("bus error")),
              AllOf(HasSubstr("(SIGBUS)"), HasSubstr("df /dev/shm")));
}

TEST_F(Failures, ATrialsFullDiskMessageDoesNotStopAStudyThatHasRoom) {
  Study study = study_that("cannot write the cache: No space left on device");
  study.trials = 2;
  study.max_failures = 1;
  EXPECT_EQ(each(run_study(study), &TrialResult::state), std::vector(2, TrialState::completed));
}

TEST_F(Failures, AStudyGivesUpWhenItsFirstTrialsAllFailAlike) {
  const Outcome run = run_corral(
      {"run", study_file("fails_at_once", "trials: 50"), "--simulate", "1", "--out", path("out")});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, AllOf(HasSubstr("the first 5 trials failed in the same way"),
                             HasSubstr("--retry-failed")));
  EXPECT_THAT(run.out, HasSubstr("cannot open run-0.csv"));
  EXPECT_EQ(
      std::ranges::count(read_result(path("out")).trials, TrialState::failed, &TrialResult::state),
      5);
}

TEST_F(Failures, AStudyDoesNotGiveUpIfATrialHasReportedOrGiveUpAfterIsZero) {
  Study study{.trainable = "fails_at_once", .metric = "score", .trials = 12, .give_up_after = 0};
  EXPECT_EQ(each(run_study(study), &TrialResult::state), std::vector(12, TrialState::failed));
  study.give_up_after = 5;
  study.space = {{"sound", Value(4)}};
  EXPECT_EQ(run_study(study).state, StudyState::finished);
}

TEST_F(Failures, AScoreThatIsNotFiniteIsNeverTheBest) {
  Study study{.trainable = "scores_as_told", .metric = "score", .trials = 3};
  EXPECT_FALSE(run_study(study).best.has_value());
  study.trials = 4;
  EXPECT_EQ(run_study(study).best.value_or(BestTrial()).id, 3);
}

}  // namespace

void register_failure_trainables(Registry& registry) {
  registry.trainable("goes_wrong", goes_wrong)
      .trainable("fails_at_once", fails_at_once)
      .trainable("scores_as_told", scores_as_told);
}

}  // namespace corral::test
