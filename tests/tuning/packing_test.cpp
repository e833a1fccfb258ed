#include "support/fixtures.h"
#include "support/simulation.h"
#include "tuning/packing/size_model.h"

namespace corral::test {
namespace {

using namespace detail;

constexpr std::uint64_t kGib = std::uint64_t{1} << 30U;

Study study_of_widths(int trials, std::int64_t iterations) {
  return {.trainable = "t",
          .metric = "score",
          .trials = trials,
          .space = {{"lr", LogUniform{1e-4, 1}}, {"width", Choice{{1, 2, 4, 8}}}},
          .stop = {.iterations = iterations}};
}

Study packed(int trials, std::int64_t iterations) {
  Study study = study_of_widths(trials, iterations);
  study.pack = Pack::automatic;
  return study;
}

std::uint64_t gib_for_each_unit(const Config& config, std::int64_t /*step*/) {
  return config.get<std::uint64_t>("width") * kGib;
}

void expect_all_complete(const std::vector<TrialRecord>& trials, std::int64_t iterations) {
  for (const TrialRecord& trial : trials) {
    EXPECT_EQ(trial.state, TrialState::completed) << "trial " << trial.id;
    EXPECT_EQ(trial.iterations, iterations) << "trial " << trial.id;
  }
}

std::optional<std::uint64_t> gib_of(const SizeModel& model, const Config& config) {
  const std::optional<Footprint> bound = model.bound(config);
  return bound ? std::optional(bound->gpu_bytes / kGib) : std::nullopt;
}

TEST(SizeModel, AConfigIsBoundedOnlyByOneThatIsAtLeastAsLargeInEveryParameter) {
  SizeModel model({{"lr", Uniform{0, 1}},
                   {"batch", IntRange{1, 512}},
                   {"depth", Choice{{2, 4, 8}}},
                   {"net", Choice{{"cnn", "vit"}}}});
  const auto config = [](double lr, int batch, int depth, const char* net) {
    return Config{{"lr", lr}, {"batch", batch}, {"depth", depth}, {"net", net}};
  };
  model.add(config(0.1, 256, 4, "cnn"), {.gpu_bytes = 8 * kGib});
  model.add(config(0.1, 64, 4, "cnn"), {.gpu_bytes = 3 * kGib});
  EXPECT_EQ(gib_of(model, config(0.9, 100, 2, "cnn")), 8);
  EXPECT_EQ(gib_of(model, config(0.9, 64, 2, "cnn")), 3) << "the tightest bound";
  EXPECT_EQ(gib_of(model, config(0.1, 257, 2, "cnn")), std::nullopt);
  EXPECT_EQ(gib_of(model, config(0.1, 1, 8, "cnn")), std::nullopt);
  EXPECT_EQ(gib_of(model, config(0.1, 1, 2, "vit")), std::nullopt);
}

TEST(SizeModel, AFloatThatMayExceedOneIsTakenToBeASize) {
  SizeModel model({{"momentum", Choice{{0, 0.9}}}, {"multiplier", Uniform{0.5, 2}}});
  model.add({{"momentum", 0}, {"multiplier", 1.0}}, {.gpu_bytes = kGib});
  EXPECT_EQ(gib_of(model, {{"momentum", 0.9}, {"multiplier", 0.7}}), 1);
  EXPECT_EQ(gib_of(model, {{"momentum", 0}, {"multiplier", 1.1}}), std::nullopt);
}

TEST(SizeModel, AMeasurementAboveItsBoundCorrectsWhatWasAssumed) {
  SizeModel patches({{"patch", Choice{{4, 8, 16}}}});
  patches.add({{"patch", 16}}, {.gpu_bytes = kGib});
  patches.add({{"patch", 8}}, {.gpu_bytes = 4 * kGib});
  EXPECT_EQ(gib_of(patches, {{"patch", 4}}), std::nullopt);
  EXPECT_EQ(gib_of(patches, {{"patch", 8}}), 4);

  SizeModel scales({{"scale", Uniform{0, 1}}});
  scales.add({{"scale", 0.2}}, {.gpu_bytes = 2 * kGib});
  scales.add({{"scale", 0.6}}, {.gpu_bytes = 6 * kGib});
  EXPECT_EQ(gib_of(scales, {{"scale", 0.5}}), 6);
  EXPECT_EQ(gib_of(scales, {{"scale", 0.7}}), std::nullopt);
}

TEST(Packing, AutoAddsTrialsToAGpuOnlyWhileTheSumOfTheirSpeedsRises) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const int best = 1 + static_cast<int>(seed % 5);
    Study study = packed(100, 30);
    study.seed = seed;
    Simulation simulation(study, 2);
    simulation.gpu_bytes = gib_for_each_unit;
    simulation.crowd_at_full_speed = best;
    expect_all_complete(simulation.run(), 30);
    EXPECT_THAT(simulation.packing, testing::StartsWith(std::to_string(best) + " trial"));
    EXPECT_LE(simulation.most_at_once, 2 * (best + 1));
    EXPECT_EQ(simulation.out_of_memory, 0);
  }
}

TEST(Packing, AutoPacksTrialsThatNeverEndBeforeTheOthersStart) {
  Study study = packed(4, 200);
  study.space.erase("width");
  Simulation simulation(study, 1);
  simulation.gpu_bytes = [](const Config&, std::int64_t) { return kGib; };
  simulation.crowd_at_full_speed = 8;
  const std::vector<TrialRecord>& trials = simulation.run();
  EXPECT_EQ(simulation.most_at_once, 4);
  EXPECT_EQ(trials[0].attempts, 1) << "the measured trial shrinks where it is";
}

TEST(Packing, AutoFindsTheNumberForTrialsThatReportOnlyOnce) {
  Study study = packed(200, 1);
  study.space.erase("width");
  Simulation simulation(study, 1);
  simulation.gpu_bytes = [](const Config&, std::int64_t) { return kGib; };
  simulation.crowd_at_full_speed = 8;
  expect_all_complete(simulation.run(), 1);
  EXPECT_GE(simulation.most_at_once, 2);
}

TEST(Packing, AutoAdmitsOnlyWhatFitsWithAMargin) {
  Simulation simulation(packed(20, 20), 1);
  simulation.gpu_bytes = [](const Config&, std::int64_t) { return 19 * kGib; };
  simulation.crowd_at_full_speed = 8;
  expect_all_complete(simulation.run(), 20);
  EXPECT_EQ(simulation.most_at_once, 3) << "four would fit in 80 GiB, with no margin";
  EXPECT_THAT(simulation.packing, HasSubstr("3 trials to a GPU, since trials take 19 GiB"));
}

TEST(Packing, APeakThatComesLateFailsNoTrialAndLengthensTheMeasurements) {
  Simulation simulation(packed(40, 12), 2);
  simulation.gpu_bytes = [](const Config&, std::int64_t step) { return (step < 6 ? 2 : 9) * kGib; };
  simulation.crowd_at_full_speed = 4;
  expect_all_complete(simulation.run(), 12);
  EXPECT_GT(simulation.out_of_memory, 0);
  EXPECT_LE(simulation.out_of_memory, 8) << "only those that had begun before the first";
}

TEST(Packing, ATrialThatOverrunsItsShareRunsAgainAloneAndTheSearcherHearsNothingOfIt) {
  Study study = study_of_widths(24, 5);
  study.resources.gpu_share = 0.25;
  study.search = Tpe{.startup = 4};
  Simulation simulation(study, 2);
  simulation.gpu_bytes = [](const Config& config, std::int64_t step) {
    return 4 * gib_for_each_unit(config, step);
  };
  const std::vector<TrialRecord>& trials = simulation.run();
  expect_all_complete(trials, 5);
  for (const TrialRecord& trial : trials) {
    EXPECT_EQ(trial.attempts, trial.config.get<int>("width") == 8 ? 2 : 1);
    EXPECT_EQ(trial.failures, 0);
  }
  EXPECT_GT(simulation.out_of_memory, 0);
  EXPECT_EQ(std::ranges::count(simulation.observations, TrialState::failed, &Observation::state),
            0);
}

TEST(Packing, ATrialThatIsTooLargeForAWholeGpuFailsAfterOneTryAlone) {
  Study study = study_of_widths(1, 5);
  study.resources.gpu_share = 0.5;
  Simulation simulation(study, 1);
  simulation.gpu_bytes = [](const Config&, std::int64_t) { return 81 * kGib; };
  const TrialRecord trial = simulation.run().at(0);
  EXPECT_TRUE(trial.state == TrialState::failed && trial.out_of_memory());
  EXPECT_EQ(trial.attempts, 2);
}

TEST(Packing, RecalledTrialsPauseAndNoIterationIsLostOrRepeated) {
  Simulation simulation(study_of_widths(12, 20), 4, {.recalled = 0.02});
  const std::vector<TrialRecord>& trials = simulation.run();
  expect_all_complete(trials, 20);
  EXPECT_GT(std::ranges::max(trials, {}, &TrialRecord::attempts).attempts, 2);
  EXPECT_EQ(simulation.reports.size(), 12 * 20);
}

TEST(Packing, ARecalledTrialThatSavesNoStateRunsToItsEnd) {
  Simulation simulation(study_of_widths(6, 20), 2, {.recalled = 0.2});
  simulation.skipped_saves = 1;
  for (const TrialRecord& trial : simulation.run()) EXPECT_EQ(trial.attempts, 1);
  EXPECT_EQ(simulation.reports.size(), 6 * 20);
}

TEST(Packing, SeededHistoriesOfSharesRecallsAndSteeringLoseNoTrial) {
  const std::vector<PolicyChoice> policies{Fifo(), Asha{.promote = true}, Pbt{.interval = 2},
                                           Pbt{.interval = 2, .synchronous = true}};
  for (std::uint64_t seed = 0; seed < 160; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Study study = seed % 8 < 4 ? packed(10, 8) : study_of_widths(10, 8);
    if (study.pack != Pack::automatic) study.resources.gpu_share = 0.3;
    study.seed = seed;
    study.policy = policies[seed % policies.size()];
    study.max_failures = 1000;
    Simulation simulation(study, 2,
                          {.death = 0.01,
                           .driver_killed = 0.002,
                           .interrupted = 0.001,
                           .slow_driver = 0.2,
                           .recalled = 0.01,
                           .steered = 0.002});
    simulation.uses_sqlite = seed < 8;
    simulation.gpu_bytes = [](const Config& config, std::int64_t step) {
      return (step < 5 ? 3 : 4) * gib_for_each_unit(config, step);
    };
    const std::vector<TrialRecord>& trials = simulation.run();
    EXPECT_GE(trials.size(), 10);
    EXPECT_EQ(std::ranges::count(trials, TrialState::failed, &TrialRecord::state), 0);
  }
}

}  // namespace
}  // namespace corral::test
