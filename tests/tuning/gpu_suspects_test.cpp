#include "support/fixtures.h"
#include "support/simulation.h"

namespace corral::test {
namespace {

using namespace detail;

Study study_without_retries(std::uint64_t seed, int gpus) {
  return {.metric = "score",
          .trials = 60,
          .seed = seed,
          .resources = {.gpus = gpus},
          .stop = {.iterations = 4},
          .give_up_after = 0};
}

std::ptrdiff_t count_in(const std::vector<TrialRecord>& trials, TrialState state) {
  return std::ranges::count(trials, state, &TrialRecord::state);
}

TEST(GpuSuspects, FaultyGpusAreFoundAndFailNoTrial) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const std::vector<int> faulty = seed % 2 == 0 ? std::vector{3} : std::vector{0, 5};
    Simulation simulation(study_without_retries(seed, seed % 4 < 2 ? 1 : 2), 8,
                          {.faulty_gpus = faulty});
    EXPECT_EQ(count_in(simulation.run(), TrialState::completed), 60);
    for (const int gpu : faulty) EXPECT_TRUE(simulation.set_aside.contains(simulated_uuid(gpu)));
  }
}

TEST(GpuSuspects, BadConfigsSetNoGpuAsideAndAreSeldomRunTwice) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Simulation simulation(study_without_retries(seed, 1), 8,
                          {.bad_config = static_cast<double>(1 + (seed % 5)) / 5});
    const std::vector<TrialRecord>& trials = simulation.run();
    EXPECT_THAT(simulation.set_aside, IsEmpty());
    EXPECT_LE(std::ranges::max(trials, {}, &TrialRecord::attempts).attempts, 2);
    EXPECT_LE(std::ranges::count(trials, 2, &TrialRecord::attempts), 15);
  }
}

TEST(GpuSuspects, RandomKillsSetNoGpuAside) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Study study = study_without_retries(seed, 1);
    study.max_failures = static_cast<int>(seed % 2) * 10;
    Simulation simulation(study, 8, {.death = 0.02});
    simulation.run();
    EXPECT_THAT(simulation.set_aside, IsEmpty());
  }
}

}  // namespace
}  // namespace corral::test
