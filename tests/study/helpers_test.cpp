#include <csignal>
#include <set>

#include "actors/counter.h"
#include "workers.h"

namespace corral::test {
namespace {

/// Keeps a helper that has a name, so that only the end of its attempt can end it.
void has_a_helper(Trial& trial) {
  const Handle<Counter> helper = this_actor::cluster().spawn<Counter>(
      {.gpus = trial.config().get("helper_gpus", 1), .name = "helper"}, 0);
  const pid_t pid = helper.call<&Counter::pid>().get();
  if (trial.config().get("dies", false)) {
    trial.report({{"score", 0}, {"pid", pid}});
    std::raise(SIGKILL);
  }
  trial.report({{"score", helper.call<&Counter::add>(1).get()},
                {"pid", pid},
                {"own_gpus", this_actor::gpus().size()},
                {"shares_a_gpu", helper.gpus() == this_actor::gpus()}});
}

class Helpers : public ScratchTest {
 protected:
  Study study{.trainable = "has_a_helper", .metric = "score", .trials = 3, .helpers = {.gpus = 1}};
};

TEST_F(Helpers, GetWhatTheStudyReservesAndEndWithTheAttemptAlsoOnWarmRanks) {
  std::set<double> pids;
  for (const TrialResult& trial : run_study(study, {.simulate = 2}).trials) {
    ASSERT_EQ(trial.error, std::nullopt);
    EXPECT_THAT(trial.gpus, ElementsAre(0, 1));
    EXPECT_EQ(trial.score, 1);
    EXPECT_EQ(trial.metrics.at("own_gpus"), 1);
    EXPECT_EQ(trial.metrics.at("shares_a_gpu"), 0);
    pids.insert(trial.metrics.at("pid"));
  }
  EXPECT_EQ(pids.size(), 3);
}

TEST_F(Helpers, EndWithATrialThatIsKilledWhoseGpusThenServeTheNext) {
  study.space = {{"dies", Value(true)}};
  const StudyResult result = run_study(study, {.simulate = 2});
  ASSERT_EQ(result.trials.size(), 3);
  for (const TrialResult& trial : result.trials)
    EXPECT_THAT(trial.error.value_or(""), HasSubstr("SIGKILL"));
}

TEST_F(Helpers, ThatWereNotReservedForAreAnErrorAndDoNotWaitBehindTheirStudy) {
  study.helpers = {};
  EXPECT_THAT(
      run_study(study, {.simulate = 1}).trials.at(0).error.value_or(""),
      HasSubstr("Counter asks for 1 GPU, and the study reserves nothing for a trial's helpers"));
  study.space = {{"helper_gpus", Value(0)}};
  EXPECT_EQ(run_study(study, {.simulate = 1}).trials.at(0).error, std::nullopt);
}

TEST_F(Helpers, CountInTheDryRun) {
  study.resources.gpus = 2;
  study.helpers = {.gpus = 2, .cpus = 4};
  const DryRun plan = dry_run(study, {.simulate = 8});
  ASSERT_EQ(plan.placements.size(), 2);
  EXPECT_EQ(plan.placements[0].gpus.size(), 4);
  EXPECT_EQ(plan.placements[0].ranks.size(), 2);
  EXPECT_THAT(error_of<Infeasible>([&] { dry_run(study, {.simulate = 3}); }),
              HasSubstr("a trial with its helpers needs 4 GPUs"));
}

}  // namespace

void register_helper_trainables(Registry& registry) {
  registry.trainable("has_a_helper", has_a_helper);
}

}  // namespace corral::test
