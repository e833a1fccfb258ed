#include <unistd.h>

#include <iostream>
#include <set>

#include "support/fixtures.h"
#include "workers.h"

namespace corral::test {
namespace {

/// Reports its pid. Trial 1 ends in the way that the config's `second` says.
void tells_its_process(Trial& trial) {
  std::cout << "trial " << trial.id() << '\n';
  const std::string ending = trial.id() == 1 ? trial.config().get("second", "") : "";
  if (ending == "daemon" && trial.rank() == 1) leave_a_daemon();
  trial.report({{"score", ::getpid()}});
  if (ending == "failure") throw std::runtime_error("a bug");
}

class WarmGroups : public ScratchTest {
 protected:
  /// For each of four trials, how many processes had served as rank 0 by then.
  std::vector<std::size_t> processes_used() {
    result = run_study(study, {.simulate = 2});
    std::set<double> seen;
    std::vector<std::size_t> counts;
    for (const TrialResult& trial : result.trials) {
      seen.insert(trial.metrics.at("score"));
      counts.push_back(seen.size());
    }
    return counts;
  }

  Study study{
      .trainable = "tells_its_process", .metric = "score", .trials = 4, .resources = {.gpus = 2}};
  StudyResult result;
};

TEST_F(WarmGroups, ServeOneTrialAfterAnotherEachWithItsOwnLog) {
  EXPECT_THAT(processes_used(), ElementsAre(1, 1, 1, 1));
  EXPECT_EQ(detail::try_read_file(result.folder / "trials/2/rank-1.log"), "trial 2\n");
}

TEST_F(WarmGroups, ServeTrialsThatAreChosenOnlyWhenThereIsRoom) {
  study.space = {{"x", Uniform{0, 1}}};
  study.search = Tpe();
  EXPECT_THAT(processes_used(), ElementsAre(1, 1, 1, 1));
}

TEST_F(WarmGroups, CanBeTurnedOff) {
  study.warm = false;
  EXPECT_THAT(processes_used(), ElementsAre(1, 2, 3, 4));
}

TEST_F(WarmGroups, AreNotReusedAfterAFailureOrALeftoverProcess) {
  for (const char* ending : {"failure", "daemon"}) {
    study.space = {{"second", Value(ending)}};
    EXPECT_THAT(processes_used(), ElementsAre(1, 1, 2, 2)) << ending;
  }
}

TEST_F(WarmGroups, AreReleasedForARequestOfAnotherSize) {
  study.space = {{"size", Choice{{1, 2}}}, {"x", Uniform{0, 1}}};
  study.gpus_parameter = "size";
  study.initial = {{{"size", 2}}, {{"size", 1}}, {{"size", 2}}, {{"size", 2}}};
  EXPECT_THAT(processes_used(), ElementsAre(1, 2, 3, 3));
}

TEST_F(WarmGroups, DoNotServeATrialWithOtherVariables) {
  study.env = {{"RUN_NAME", "trial-{trial_id}"}};
  EXPECT_THAT(processes_used(), ElementsAre(1, 2, 3, 4));
}

}  // namespace

void register_warm_trainables(Registry& registry) {
  registry.trainable("tells_its_process", tells_its_process);
}

}  // namespace corral::test
