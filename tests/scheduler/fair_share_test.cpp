#include "scheduler/topology/topology_file.h"
#include "support/fixtures.h"
#include "support/shared_node.h"

namespace corral::test {
namespace {

using namespace detail;
using Work = SharedNode::Work;

/// A command that cannot be paused.
Work exec(std::string user, int gpus, std::int64_t seconds) {
  return {.user = std::move(user),
          .gpus = gpus,
          .trials = 1,
          .iterations = seconds,
          .checkpoints = false};
}

class TakingTurns : public ScratchTest {
 protected:
  std::vector<int> gpus_of(const std::vector<int>& runs) const {
    std::vector<int> counts;
    for (const int run : runs) counts.push_back(node.gpus_of(run));
    return counts;
  }

  /// Starts a run, and lets it settle.
  int start(const Work& work, double seconds = 10) {
    const int run = node.start(work);
    node.pass(seconds);
    return run;
  }

  SharedNode node{simulated_node(8)};
};

TEST_F(TakingTurns, ASecondUserGetsHalfAfterTheMinimumStayAndTheFirstHasAllAgainAfterwards) {
  const int ada = start({.user = "ada"}, 1);
  const int bob = start({.user = "bob"}, 2);
  EXPECT_THAT(gpus_of({ada, bob}), ElementsAre(8, 0));
  node.pass(60);
  EXPECT_THAT(gpus_of({ada, bob}), ElementsAre(4, 4));
  EXPECT_EQ(node.pauses, 4);
  node.kill(bob);
  node.pass(1);
  EXPECT_EQ(node.gpus_of(ada), 8);
}

TEST_F(TakingTurns, GpusAreSplitBetweenUsersAndThenBetweenEachUsersRuns) {
  const std::vector runs{start({.user = "ada"}), start({.user = "ada"}), start({.user = "bob"})};
  EXPECT_THAT(gpus_of(runs), ElementsAre(2, 2, 4));
}

TEST_F(TakingTurns, WhatOneRunDoesNotWantOrCannotUseGoesToTheOthers) {
  const std::vector runs{start({.user = "ada"}), start({.user = "bob", .trials = 1}),
                         start({.user = "cy", .devices = "6,7"}, 30)};
  EXPECT_THAT(gpus_of(runs), ElementsAre(5, 1, 2));
}

TEST_F(TakingTurns, ARunMovesOffTheOnlyGpusThatAnotherCanUse) {
  const std::vector runs{start({.user = "ada", .trials = 2}),
                         start({.user = "bob", .devices = "0,1"}, 20)};
  EXPECT_THAT(gpus_of(runs), ElementsAre(2, 2));
  EXPECT_EQ(node.pauses, 2);
}

TEST_F(TakingTurns, AnUnevenSplitStaysAsItIs) {
  const std::vector runs{start({.user = "ada", .gpus = 2}), start({.user = "bob", .gpus = 2}),
                         start({.user = "cy", .gpus = 2})};
  const int pauses = node.pauses;
  node.pass(300);
  EXPECT_THAT(gpus_of(runs), testing::UnorderedElementsAre(4, 2, 2));
  EXPECT_EQ(node.pauses, pauses);
}

TEST_F(TakingTurns, TrialsThatCannotPauseGiveTheirGpusBackAsTheyEnd) {
  for (const double share : {1.0, 0.25}) {
    const int ada =
        start({.user = "ada", .gpu_share = share, .iterations = 20, .checkpoints = false});
    const int bob = start({.user = "bob", .gpus = 2}, 40);
    EXPECT_EQ(node.gpus_of(bob), 4) << share;
    EXPECT_EQ(node.pauses, 0);
    node.kill(ada);
    node.kill(bob);
  }
}

TEST_F(TakingTurns, ARunThatKeepsItsGpusHasThemBetweenItsTrialsToo) {
  const int ada = start({.user = "ada", .trials = 200, .iterations = 3, .keeps = true});
  const int bob = start({.user = "bob"}, 40);
  EXPECT_EQ(node.reports_of(bob), 0);
  node.pass(100);
  EXPECT_FALSE(node.is_running(ada));
  EXPECT_EQ(node.gpus_of(bob), 8);
}

TEST_F(TakingTurns, SmallCommandsDoNotPassALargeOne) {
  start(exec("ada", 3, 30));
  const int large = start(exec("bob", 8, 5), 1);
  const int small = start(exec("cy", 1, 5), 10);
  EXPECT_THAT(gpus_of({large, small}), ElementsAre(0, 0));
  while (node.gpus_of(large) == 0) node.pass(0.25);
  EXPECT_EQ(node.reports_of(small), 0);
}

TEST_F(TakingTurns, CommandsStartInTheOrderInWhichTheyCame) {
  std::vector<int> runs;
  for (const int gpus : {8, 1, 8, 1, 2, 7, 1}) runs.push_back(start(exec("ada", gpus, 8), 0.5));
  for (std::size_t started = 0; started < runs.size(); node.pass(0.25)) {
    while (started < runs.size() &&
           (!node.is_running(runs[started]) || node.gpus_of(runs[started]) > 0))
      ++started;
    for (std::size_t later = started; later < runs.size(); ++later)
      ASSERT_EQ(node.reports_of(runs[later]), 0) << later << " has passed " << started;
  }
}

TEST_F(TakingTurns, AStudyThatCanPauseUsesTheGpusThatALargeCommandMustWaitWith) {
  start(exec("ada", 1, 200));
  const int study = start({.user = "bob", .iterations = 3});
  const int large = start(exec("cy", 8, 1000), 100);
  EXPECT_GE(node.gpus_of(study), 5);
  node.pass(130);
  EXPECT_EQ(node.gpus_of(large), 8);
}

TEST_F(TakingTurns, AUserWhoQueuesManyCommandsGetsNoMoreThanAnother) {
  for (int i = 0; i < 30; ++i) node.start(exec("ada", 1 + (i % 2), 20));
  node.pass(5);
  const int bob = start({.user = "bob"}, 40);
  for (int i = 0; i < 20; ++i, node.pass(3)) EXPECT_GE(node.gpus_of(bob), 3);

  SharedNode other(simulated_node(8));
  for (int i = 0; i < 10; ++i) other.start(exec("ada", 8, 20));
  other.pass(5);
  const int late = other.start(exec("bob", 8, 1));
  other.pass(55);
  EXPECT_FALSE(other.is_running(late)) << "it went third, and not eleventh";
}

TEST_F(TakingTurns, StudiesThatEachNeedTheWholeNodeTakeTurns) {
  const std::vector runs{start({.user = "ada", .gpus = 8}),
                         start({.user = "bob", .gpus = 8}, 1000)};
  EXPECT_GT(node.reports_of(runs[0]), 400);
  EXPECT_GT(node.reports_of(runs[1]), 400);
  EXPECT_LE(node.pauses, 21) << "a turn lasts ten times the minimum stay";
}

TEST_F(TakingTurns, ARequestForNvlinkIsNotStarvedByRunsThatBreakEveryPair) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    SharedNode bridged(read_topology_file(write("node.txt", bridged_pairs_matrix())), seed);
    bridged.start({.user = "ada", .iterations = 7, .checkpoints = false});
    bridged.pass(60);
    Work pair = exec("bob", 2, 1);
    pair.require_nvlink = true;
    const int bob = bridged.start(pair);
    bridged.pass(15);
    EXPECT_FALSE(bridged.is_running(bob)) << "seed " << seed;
  }
}

Work random_work(Random& random) {
  constexpr std::array kSizes{1, 1, 1, 2, 2, 3, 4, 8};
  Work work{.user = "user" + std::to_string(random.index(3)),
            .gpus = kSizes.at(random.index(kSizes.size())),
            .trials = 1 + static_cast<int>(random.index(4)),
            .iterations = 1 + static_cast<std::int64_t>(random.index(12)),
            .checkpoints = random.unit() < 0.6,
            .keeps = random.unit() < 0.1};
  if (work.gpus == 1 && random.unit() < 0.4) work.gpu_share = 0.3;
  if (work.gpus <= 4 && random.unit() < 0.2) work.devices = random.unit() < 0.5 ? "0-3" : "2-7";
  return work;
}

/// Endless studies would always have a use for every GPU, so other work ends only if it is given
/// turns.
TEST_F(TakingTurns, InSeededHistoriesWithKillsNoGpuHasTwoRunsAndNobodyStarves) {
  int refusals = 0;
  for (std::uint64_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random = Random(seed).branch("jobs");
    SharedNode shared(simulated_node(8), seed, seed % 2 == 0 ? 0 : 0.3);
    std::map<int, Work> finite;
    std::vector<int> endless;
    for (int arrival = 0; arrival < 8; ++arrival, shared.pass(10 * random.unit())) {
      Work work = random_work(random);
      if (arrival % 3 != 0) {
        finite[shared.start(work)] = work;
        continue;
      }
      work.trials = Work().trials;
      work.keeps = false;
      if (work.checkpoints && random.unit() < 0.5) work.iterations = Work().iterations;
      endless.push_back(shared.start(work));
    }
    const int victim = static_cast<int>(random.index(8));
    shared.kill(victim);
    finite.erase(victim);
    std::erase(endless, victim);

    const auto is_running = [&](const auto& entry) { return shared.is_running(entry.first); };
    for (int round = 0; round < 150 && std::ranges::any_of(finite, is_running); ++round)
      shared.pass(10);
    for (const auto& [run, work] : finite)
      EXPECT_EQ(shared.reports_of(run), work.trials * work.iterations)
          << "run " << run << shared.describe();
    for (const int run : endless) {
      const std::int64_t before = shared.reports_of(run);
      for (int round = 0; round < 60 && shared.reports_of(run) == before; ++round) shared.pass(10);
      EXPECT_GT(shared.reports_of(run), before) << "run " << run << shared.describe();
    }
    refusals += shared.refusals;
  }
  EXPECT_GT(refusals, 0) << "stale claims were never put to the test";
}

}  // namespace
}  // namespace corral::test
