// What a trial can ask of the driver and of its other ranks, apart from reports.

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>

#include "runtime/text.h"
#include "support/fixtures.h"
#include "trainers/attempt.h"
#include "trainers/watchdog.h"
#include "workers.h"

namespace corral::test {
namespace {

using namespace detail;

bool lies_in_shared_memory(const void* address) {
  const std::string maps = try_read_file("/proc/self/maps").value_or("");
  return std::ranges::any_of(split(maps, '\n'), [&](std::string_view line) {
    if (line.find("memfd:corral") == std::string_view::npos) return false;
    const auto bound = [&](int side) {
      return std::stoull(std::string(split(line, '-')[side]), nullptr, 16);
    };
    const auto number = reinterpret_cast<std::uintptr_t>(address);
    return bound(0) <= number && number < bound(1);
  });
}

/// Uses a shared value, whose first load fails in the way that the config's `failure` says.
void shares(Trial& trial) {
  const std::filesystem::path loads = trial.folder() / "../loads";
  const auto data = trial.shared("data", [&] {
    std::ofstream(loads, std::ios::app) << '.';
    if (std::filesystem::file_size(loads) == 1) {
      const auto failure = trial.config().get<std::string>("failure");
      if (failure == "throw") throw std::runtime_error("unreadable");
      if (failure == "die") ::kill(::getpid(), SIGKILL);
    }
    return SharedArray(std::vector(100'000, 7));
  });
  trial.report({{"score", data[99'999]},
                {"shared", trial.mean(lies_in_shared_memory(data.data()) ? 1 : 0)}});
}

/// An iteration that only a stop request ends.
void never_ends(Trial& trial) {
  double batches = 0;
  trial.track("batches", batches);
  while (true) {
    while (!trial.stop_requested()) {
      if (++batches == 100) std::ofstream(trial.folder() / "begun").flush();
    }
    trial.report({{"score", batches}, {"mean", trial.mean(batches)}});
  }
}

void loses_its_network(Trial& trial) {
  std::atomic<bool> aborted = false;
  const Watchdog watchdog(
      Attempt::of(trial).collective(),
      {.failure =
           [&] { return trial.rank() == 1 ? std::optional("the link is down") : std::nullopt; },
       .abort = [&] { aborted = true; }});
  while (trial.rank() == 0) ::pause();
  if (eventually([&] { return aborted.load(); })) trial.report({{"score", 0}});
}

void looks_around(Trial& trial) { trial.report({{"score", std::filesystem::file_size("beside")}}); }

class TrialServices : public ScratchTest {
 protected:
  /// Runs the study, and returns how many times the value was loaded.
  std::size_t run_sharing(const std::string& failure, int attempts) {
    const StudyResult result = run_study({.trainable = "shares",
                                          .metric = "score",
                                          .trials = 6,
                                          .resources = {.gpus = 2},
                                          .space = {{"failure", Value(failure)}},
                                          .max_failures = 1});
    EXPECT_THAT(each(result, &TrialResult::metrics),
                ::testing::Each(Metrics{{"score", 7}, {"shared", 1}}));
    for (const TrialResult& trial : result.trials) attempts -= trial.attempts;
    EXPECT_EQ(attempts, 0);
    return std::filesystem::file_size(result.folder / "trials/loads");
  }
};

TEST_F(TrialServices, ASharedValueIsLoadedOnceForAllRanksOfAllTrials) {
  EXPECT_EQ(run_sharing("", 6), 1);
}

TEST_F(TrialServices, AnotherRankLoadsASharedValueIfTheFirstThrowsOrDies) {
  // The next to load may be the failed rank's partner, which is about to be killed.
  EXPECT_THAT(run_sharing("throw", 7), ::testing::AnyOf(2, 3));
  EXPECT_EQ(run_sharing("die", 7), 2);
}

TEST_F(TrialServices, AStopRequestEndsAnIterationAtTheSameBatchOnEveryRank) {
  Process driver(corral_command({"run", study_file("never_ends", "resources: {gpus: 4}"),
                                 "--simulate", "4", "--out", path("out")}));
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(path("out/trials/0/begun")); }));
  ::kill(driver.pid(), SIGINT);
  EXPECT_EQ(driver.wait().status, 130);
  const TrialResult trial = read_result(path("out")).trials.at(0);
  ASSERT_EQ(trial.iterations, 1);
  EXPECT_EQ(trial.metrics.at("mean"), trial.metrics.at("score"));
  EXPECT_THAT(names_in(path("out/checkpoints/0")), ElementsAre("iteration-1"));
}

TEST_F(TrialServices, AFailedExchangeIsAbortedAndNothingIsReportedAfterIt) {
  const TrialResult trial =
      run_study({.trainable = "loses_its_network", .metric = "score", .resources = {.gpus = 2}})
          .trials.at(0);
  EXPECT_THAT(trial.error.value_or(""), HasSubstr("rank 1: the link is down"));
  EXPECT_EQ(trial.iterations, 0);
}

TEST_F(TrialServices, ATrainableRunsInItsStudyFilesFolder) {
  write("beside", "abc");
  EXPECT_EQ(run_study(read_study(study_file("looks_around"))).trials.at(0).score, 3);
}

}  // namespace

void register_service_trainables(Registry& registry) {
  registry.trainable("shares", shares)
      .trainable("never_ends", never_ends)
      .trainable("loses_its_network", loses_its_network)
      .trainable("looks_around", looks_around);
}

}  // namespace corral::test
