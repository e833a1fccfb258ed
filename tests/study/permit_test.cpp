#include "support/fixtures.h"
#include "support/records.h"
#include "workers.h"

/// Trials that report so fast that their ranks do not wait for most answers.

namespace corral::test {
namespace {

/// After `length` reports it returns, or throws if `throws` is set.
void hurries(Trial& trial) {
  std::int64_t count = 0;
  trial.track("count", count);
  while (count != trial.config().get<std::int64_t>("length", -1))
    trial.report({{"score", trial.id()}, {"count", ++count}});
  if (trial.config().get("throws", false) && trial.rank() == 0)
    throw std::runtime_error("too late");
}

/// Marks the reports that it makes after it has been promised a stop.
void hurries_until_told(Trial& trial) {
  while (!trial.stop_requested()) {
    if (trial.iteration() == 500) std::filesystem::create_directory(trial.folder() / "under-way");
    trial.report({{"score", 0}, {"told", 0}});
  }
  while (true) trial.report({{"score", 0}, {"told", trial.iteration() + 1}});
}

using FastReports = ScratchTest;

TEST_F(FastReports, AreAllStoredWhetherTheTrialReturnsOrThrows) {
  for (const bool throws : {false, true}) {
    const StudyResult result = run_study({.trainable = "hurries",
                                          .metric = "score",
                                          .trials = 3,
                                          .resources = {.gpus = 2},
                                          .space = {{"length", 999}, {"throws", throws}},
                                          .max_failures = 0});
    for (const TrialResult& trial : result.trials) {
      EXPECT_EQ(trial.state, throws ? TrialState::failed : TrialState::completed);
      EXPECT_EQ(trial.iterations, 999);
      EXPECT_EQ(trial.metrics.at("count"), 999);
    }
  }
}

TEST_F(FastReports, StopAtTheVeryRungAndTheVeryLastIteration) {
  const StudyResult result = run_study({.trainable = "hurries",
                                        .metric = "score",
                                        .trials = 2,
                                        .resources = {.gpus = 2},
                                        .max_concurrent = 1,
                                        .policy = Asha{.first_rung = 333},
                                        .stop = {.iterations = 777}});
  EXPECT_THAT(each(result, &TrialResult::iterations), ElementsAre(777, 333));
}

TEST_F(FastReports, HearOfATimeLimit) {
  const StudyResult result =
      run_study({.trainable = "hurries", .metric = "score", .stop = {.time = 0.2s}});
  EXPECT_EQ(result.trials.at(0).state, TrialState::completed);
  EXPECT_EQ(result.trials[0].metrics.at("count"), result.trials[0].iterations);
}

TEST_F(FastReports, StopAtTheFirstReportAfterAStopHasBeenPromised) {
  Process run(corral_command({"run", study_file("hurries_until_told", "resources: {gpus: 2}"),
                              "--simulate", "2", "--out", path("out")}));
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(path("out/trials/0/under-way")); }));
  ASSERT_EQ(run_corral({"stop", path("out"), "0"}).status, 0);
  run.wait();
  const auto reports = reports_of(path("out"));
  EXPECT_LE(std::ranges::count_if(
                reports,
                [](const StoredReport& report) { return report.metrics.get<double>("told") > 0; }),
            1);
}

}  // namespace

void register_permit_trainables(Registry& registry) {
  registry.trainable("hurries", hurries).trainable("hurries_until_told", hurries_until_told);
}

}  // namespace corral::test
